/* Lets protobuf-c allocate from an arena, and keeps its recursion off the end of the stack. */
#include "proto/message.h"

#include <stdint.h>
#include <string.h>

enum { MAX_UNPACK_STACK_BYTES = 256 << 10 };

typedef struct {
  arena *arena;
  uintptr_t stack_start;
} unpacker;

/* protobuf-c recurses for each nested message and has no limit of its own, but it allocates at
 * each level and gives up cleanly when that fails. */
static void *allocate(void *context, size_t size) {
  const unpacker *u = context;
  if (u->stack_start - (uintptr_t)__builtin_frame_address(0) > MAX_UNPACK_STACK_BYTES) return NULL;
  return arena_alloc(u->arena, size, 1);
}

static void leave_to_arena(void *context, void *pointer) { (void)context, (void)pointer; }

void *message_new(arena *a, const ProtobufCMessageDescriptor *descriptor) {
  void *message = arena_alloc(a, 1, descriptor->sizeof_message);
  protobuf_c_message_init(descriptor, message);
  return message;
}

void *message_unpack(arena *a, const ProtobufCMessageDescriptor *descriptor, const void *bytes,
                     size_t size) {
  unpacker u = {a, (uintptr_t)__builtin_frame_address(0)};
  ProtobufCAllocator allocator = {allocate, leave_to_arena, &u};
  return protobuf_c_message_unpack(descriptor, &allocator, size, bytes);
}

void *message_append(arena *a, void ***items, size_t *count,
                     const ProtobufCMessageDescriptor *descriptor) {
  if ((*count & (*count - 1)) == 0) { /* There is room up to the next power of two. */
    void **larger = ARENA_ARRAY(a, void *, *count ? 2 * *count : 1);
    if (*count) memcpy((void *)larger, (const void *)*items, *count * sizeof *larger);
    *items = larger;
  }
  return (*items)[(*count)++] = message_new(a, descriptor);
}
