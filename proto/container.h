/* The .mexe file: a header, then aligned blobs, of which the first is the Executable message.
 *
 *   0   magic "\x89MEXE\r\n\x1a"
 *   8   u64 XXH3 checksum of everything after it
 *   16  u32 format version
 *   20  u32 number of blobs, the message included
 *   24  u64 offset and u64 size of each
 *
 * Integers are little-endian. The message's indices count the blobs that follow it. */
#pragma once

#include <stdbool.h>

#include "base/text.h"
#include "base/vec.h"
#include "proto/executable.pb-c.h"

enum { MEXE_FORMAT_VERSION = 1 };

typedef struct {
  const void *data;
  size_t size;
} mexe_blob;

typedef struct {
  Mexe__Executable *executable;
  VEC(mexe_blob) blobs;
  uint64_t checksum; /* Set by reading. */
} mexe_container;

bool mexe_has_magic(const void *image, size_t size);

/* The message goes in `a`; the blobs point into `image`. The checksum and the container's own
 * bounds are checked, the message's meaning is not. */
meshc_error *mexe_read(arena *a, const void *image, size_t size, mexe_container *out);

/* Adds the file's bytes to `image`, which must be empty. */
void mexe_write(const mexe_container *container, text *image);
