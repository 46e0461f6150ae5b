/* protobuf-c messages in an arena. */
#pragma once

#include <protobuf-c/protobuf-c.h>

#include "base/arena.h"

/* A message with default values: MESSAGE_NEW(a, Mexe__Slice, mexe__slice). */
#define MESSAGE_NEW(a, type, prefix) ((type *)message_new(a, &prefix##__descriptor))
void *message_new(arena *a, const ProtobufCMessageDescriptor *descriptor);

/* NULL if the bytes are not such a message, or nest deeper than any real one does. */
void *message_unpack(arena *a, const ProtobufCMessageDescriptor *descriptor, const void *bytes,
                     size_t size);

/* protobuf-c's strings are not const, though it only reads them. NULL becomes empty. */
static inline char *message_string(const char *string) { return (char *)(string ? string : ""); }

/* Adds a new message to a repeated field that only this has filled, and returns it:
 * MESSAGE_APPEND(a, report, moves, mexe__report__move). */
#define MESSAGE_APPEND(a, parent, field, prefix)                                 \
  ((__typeof__((parent)->field[0]))message_append(a, (void ***)&(parent)->field, \
                                                  &(parent)->n_##field, &prefix##__descriptor))
void *message_append(arena *a, void ***items, size_t *count,
                     const ProtobufCMessageDescriptor *descriptor);

/* `item` is each message of a repeated field in turn. */
#define MESSAGE_FOR_EACH(item, parent, field)                                                 \
  for (__typeof__((parent)->field[0]) item, *item##_at = (parent)->field;                     \
       item##_at && item##_at < (parent)->field + (parent)->n_##field && (item = *item##_at); \
       item##_at++)
