/* Buffers: one shard with its shape, and who may still need its memory. */
#include <stdlib.h>
#include <string.h>

#include "base/integers.h"
#include "pjrt/plugin.h"

static const pjrt_type types[] = {
    {0},
    {"pred", 1},
    {"s8", 1},
    {"s16", 2},
    {"s32", 4},
    {"s64", 8},
    {"u8", 1},
    {"u16", 2},
    {"u32", 4},
    {"u64", 8},
    {"f16", 2},
    {"f32", 4},
    {"f64", 8},
    {"bf16", 2},
    {"c64", 8},
    {"c128", 16},
    {"f8e5m2", 1},
    {"f8e4m3fn", 1},
    {"f8e4m3b11fnuz", 1},
    {"f8e5m2fnuz", 1},
    {"f8e4m3fnuz", 1},
    {"s4", 1, -4},
    {"u4", 1, 4},
    {"token", 0},
    {"s2", 1, -2},
    {"u2", 1, 2},
    {"f8e4m3", 1},
    {"f8e3m4", 1},
};

const pjrt_type *pjrt_type_numbered(int number) {
  return number > 0 && number < COUNT_OF(types) ? &types[number] : NULL;
}

int pjrt_type_number(const char *name) {
  for (int number = 1; number < COUNT_OF(types); number++)
    if (!strcmp(types[number].name, name)) return number;
  return 0;
}

meshc_error *pjrt_buffer_new(pjrt_space *space, int type, const int64_t *dims, size_t rank,
                             pjrt_buffer **out) {
  *out = NULL;
  if (!space || !space->device->client)
    return error_new(MESHC_INVALID_OPTION, "a buffer must be on one of this process's devices");
  if (!pjrt_type_numbered(type))
    return error_new(MESHC_UNSUPPORTED, "the type that PJRT numbers %d is not supported", type);
  size_t size = types[type].bytes;
  for (size_t d = 0; d < rank; d++)
    if (dims[d] < 0 || __builtin_mul_overflow(size, dims[d], &size))
      return error_new(MESHC_INVALID_OPTION, "a buffer has a negative size, or is too large");
  pjrt_buffer *buffer = *out = malloc(sizeof *buffer + 2 * rank * sizeof *dims);
  if (!buffer) return error_out_of_memory();
  *buffer = (pjrt_buffer){space, type, rank, size, pjrt_event_done(), .holders = 1};
  for (size_t d = 0; d < rank; d++) {
    buffer->dims[d] = dims[d];
    buffer->dims[rank + d] = (int64_t)(rank - 1 - d);
  }
  return NULL;
}

static pjrt_client *client_of(const pjrt_buffer *buffer) { return buffer->space->device->client; }
static void lock(const pjrt_buffer *buffer) { pthread_mutex_lock(&client_of(buffer)->lock); }

void pjrt_buffer_adopt(pjrt_buffer *buffer, meshc_buffer *memory) {
  lock(buffer);
  buffer->memory = memory;
  buffer->next = buffer->space->buffers;
  if (buffer->next) buffer->next->previous = buffer;
  buffer->space->buffers = buffer;
  pthread_mutex_unlock(&client_of(buffer)->lock);
}

static meshc_buffer *take_memory(pjrt_buffer *buffer) {
  meshc_buffer *memory = buffer->memory;
  if (!memory) return NULL;
  *(buffer->previous ? &buffer->previous->next : &buffer->space->buffers) = buffer->next;
  if (buffer->next) buffer->next->previous = buffer->previous;
  buffer->memory = NULL;
  return memory;
}

/* Then frees whatever is no longer needed. */
static void unlock(pjrt_buffer *buffer) {
  meshc_buffer *memory = buffer->is_deleted && !buffer->readers ? take_memory(buffer) : NULL;
  bool is_gone = !buffer->holders;
  pthread_mutex_unlock(&client_of(buffer)->lock);
  meshc_buffer_destroy(memory);
  if (!is_gone) return;
  pjrt_event_release(buffer->ready);
  free(buffer);
}

void pjrt_buffer_release(pjrt_buffer *buffer) {
  if (!buffer) return;
  lock(buffer);
  buffer->is_deleted = true;
  buffer->holders--;
  unlock(buffer);
}

meshc_error *pjrt_buffer_begin_read(pjrt_buffer *buffer, meshc_buffer **memory) {
  lock(buffer);
  *memory = buffer->is_deleted ? NULL : buffer->memory;
  if (*memory) buffer->readers++, buffer->holders++;
  pthread_mutex_unlock(&client_of(buffer)->lock);
  return *memory ? NULL : error_new(MESHC_INVALID_INPUT, "Buffer has been deleted or donated.");
}

void pjrt_buffer_end_read(pjrt_buffer *buffer) {
  lock(buffer);
  buffer->readers--;
  buffer->holders--;
  pthread_cond_broadcast(&client_of(buffer)->has_released);
  unlock(buffer);
}

meshc_error *pjrt_buffer_begin_donation(pjrt_buffer *buffer, meshc_buffer **memory) {
  pjrt_client *client = client_of(buffer);
  lock(buffer);
  while (buffer->readers) pthread_cond_wait(&client->has_released, &client->lock);
  *memory = buffer->is_deleted ? NULL : take_memory(buffer);
  buffer->is_deleted = true;
  pthread_mutex_unlock(&client->lock);
  return *memory ? NULL : error_new(MESHC_INVALID_INPUT, "Buffer has been deleted or donated.");
}

void pjrt_buffer_undo_donation(pjrt_buffer *buffer, meshc_buffer *memory) {
  lock(buffer);
  buffer->is_deleted = false;
  buffer->previous = NULL;
  pthread_mutex_unlock(&client_of(buffer)->lock);
  pjrt_buffer_adopt(buffer, memory);
}

meshc_error *pjrt_buffer_destroy(pjrt_query *query) {
  pjrt_buffer_release(query->object);
  return NULL;
}

meshc_error *pjrt_buffer_delete(pjrt_query *query) {
  pjrt_buffer *buffer = query->object;
  lock(buffer);
  buffer->is_deleted = true;
  unlock(buffer);
  return NULL;
}

static const pjrt_buffer *buffer_of(const pjrt_query *query) { return query->object; }

meshc_error *pjrt_buffer_is_deleted(pjrt_query *query) {
  query->flag = buffer_of(query)->is_deleted;
  return NULL;
}

meshc_error *pjrt_buffer_type(pjrt_query *query) {
  query->integer = buffer_of(query)->type;
  return NULL;
}

meshc_error *pjrt_buffer_dims(pjrt_query *query) {
  return pjrt_answer_list(query, buffer_of(query)->dims, buffer_of(query)->rank);
}

meshc_error *pjrt_buffer_describe_layout(pjrt_buffer_layout *args) {
  const pjrt_buffer *buffer = args->buffer;
  args->layout = (pjrt_layout){sizeof args->layout, .items = buffer->dims + buffer->rank,
                               .count = buffer->rank};
  return NULL;
}

meshc_error *pjrt_buffer_size(pjrt_query *query) {
  query->size = buffer_of(query)->size;
  return NULL;
}

meshc_error *pjrt_buffer_device(pjrt_query *query) {
  query->pointer = buffer_of(query)->space->device;
  return NULL;
}

meshc_error *pjrt_buffer_space(pjrt_query *query) {
  query->pointer = buffer_of(query)->space;
  return NULL;
}

meshc_error *pjrt_buffer_ready_event(pjrt_query *query) {
  query->pointer = pjrt_event_hold(buffer_of(query)->ready);
  return NULL;
}

meshc_error *pjrt_buffer_address(pjrt_query *query) {
  meshc_buffer *memory;
  TRY(pjrt_buffer_begin_read(query->object, &memory));
  query->pointer = meshc_buffer_address(memory);
  pjrt_buffer_end_read(query->object);
  return NULL;
}
