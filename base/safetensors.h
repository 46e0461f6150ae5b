/* The safetensors format: the length of a JSON header as a u64, the header, then the tensors'
 * bytes. */
#pragma once

#include <stdio.h>

#include "base/dtype.h"
#include "base/error.h"

enum { SAFETENSORS_MAX_RANK = 32 };

typedef struct {
  dtype type;
  int rank;
  int64_t dims[SAFETENSORS_MAX_RANK];
  const char *data; /* In the file, and not aligned. NULL if there is no such tensor. */
} safetensors_tensor;

/* A regular file is mapped, so only the parts that are used get read. An index of files that hold
 * the tensors, as Hugging Face writes it, opens as one whose `header` maps names to files. */
typedef struct {
  const char *path; /* Borrowed. */
  char *bytes;
  size_t size, data_start;
  bool is_mapped, is_index;
  struct json_t *header;
  const char *touched, *touched_end; /* What may be in memory. */
} safetensors_file;

/* Close `file` whether or not this succeeds. The path "-" is standard input. */
meshc_error *safetensors_open(safetensors_file *file, const char *path);
meshc_error *safetensors_find(const safetensors_file *file, const char *name,
                              safetensors_tensor *out);

/* Copies some of a tensor's data, and lets go of what has been copied before. */
void safetensors_copy(safetensors_file *file, void *to, const char *from, size_t size);
void safetensors_close(safetensors_file *file);

typedef struct {
  const char *name;
  dtype type;
  int rank;
  const int64_t *dims;
} safetensors_entry;

/* Whether `stored` is how a file holds such a tensor. A type that the format lacks is held as
 * bytes, and c128 as F64 with a last dimension of 2. */
bool safetensors_holds(const safetensors_tensor *stored, dtype type, int rank, const int64_t *dims);

/* Starts a file. The caller then writes each tensor's bytes, in the order of `entries`. */
meshc_error *safetensors_write_header(FILE *stream, const safetensors_entry *entries, int count);
