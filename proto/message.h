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
