/* The API's structs that begin with their size, which a caller of any release may have built. */
#pragma once

#include <string.h>

#include "base/error.h"

/* Fields that the caller's release lacks stay as they are in `to`. */
static inline meshc_error *sized_copy(void *to, const void *from, size_t callers_size,
                                      size_t our_size) {
  if (callers_size < sizeof(size_t))
    return error_new(MESHC_INVALID_OPTION, "struct_size is not set: start from the _INIT macro");
  size_t size = callers_size < our_size ? callers_size : our_size;
  memcpy((size_t *)to + 1, (const size_t *)from + 1, size - sizeof(size_t));
  return NULL;
}

#define SIZED_READ(ours, callers) sized_copy(ours, callers, (callers)->struct_size, sizeof *(ours))
#define SIZED_WRITE(callers, ours) sized_copy(callers, ours, (callers)->struct_size, sizeof *(ours))
