/* Reads and writes safetensors headers. An entry is checked when it is looked up, so a file may
 * hold tensors of types that meshc lacks as long as nobody asks for them. */
#include "base/safetensors.h"

#include <fcntl.h>
#include <jansson.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/file.h"
#include "base/integers.h"

enum { LENGTH_BYTES = sizeof(uint64_t), RESIDENT_BYTES = 4 << 20 };

/* Anything that cannot be mapped is left to file_read, which also says what is wrong. */
static bool try_to_map(safetensors_file *file) {
  struct stat status;
  if (!strcmp(file->path, "-") || stat(file->path, &status) || !S_ISREG(status.st_mode))
    return false;
  int descriptor = open(file->path, O_RDONLY | O_CLOEXEC);
  if (descriptor < 0) return false;
  void *bytes = mmap(NULL, status.st_size, PROT_READ, MAP_PRIVATE, descriptor, 0);
  close(descriptor);
  if (bytes == MAP_FAILED) return false;
  file->bytes = bytes;
  file->size = status.st_size;
  file->is_mapped = true;
  return true;
}

static meshc_error *malformed(const safetensors_file *file, const char *why) {
  return error_new(MESHC_INVALID_INPUT, "%s is not a safetensors file: %s", file->path, why);
}

static meshc_error *read_index(safetensors_file *file) {
  size_t skipped = byte_order_mark_length(file->bytes);
  json_error_t problem;
  json_t *index = json_loadb(file->bytes + skipped, file->size - skipped, 0, &problem);
  if (!index)
    return error_at(MESHC_INVALID_INPUT, (file_place){file->path, problem.line, problem.column},
                    "this is not a safetensors file, nor an index of them: %s", problem.text);
  file->is_index = true;
  file->header = json_incref(json_object_get(index, "weight_map"));
  json_decref(index);
  return json_is_object(file->header) ? NULL : malformed(file, "it is JSON without a weight_map");
}

meshc_error *safetensors_open(safetensors_file *file, const char *path) {
  *file = (safetensors_file){.path = path};
  if (!try_to_map(file)) TRY(file_read(path, &file->bytes, &file->size));
  uint64_t length;
  if (file->size < LENGTH_BYTES) return malformed(file, "it is too short");
  /* Text has no NUL, and any real header's length does. */
  if (!memchr(file->bytes, '\0', LENGTH_BYTES)) return read_index(file);
  memcpy(&length, file->bytes, LENGTH_BYTES);
  if (length > file->size - LENGTH_BYTES) return malformed(file, "its header runs past its end");
  json_error_t problem;
  file->header = json_loadb(file->bytes + LENGTH_BYTES, length, JSON_REJECT_DUPLICATES, &problem);
  file->data_start = LENGTH_BYTES + length;
  if (!file->header) return malformed(file, problem.text);
  return json_is_object(file->header) ? NULL : malformed(file, "its header is not a JSON object");
}

/* The tensor's size in bytes, or -1 if `shape` is not a list of sizes. */
static int64_t read_shape(const json_t *shape, safetensors_tensor *tensor) {
  if (!json_is_array(shape) || json_array_size(shape) > SAFETENSORS_MAX_RANK) return -1;
  int64_t bytes = dtype_bytes(tensor->type);
  tensor->rank = (int)json_array_size(shape);
  for (int d = 0; d < tensor->rank; d++) {
    const json_t *dim = json_array_get(shape, d);
    tensor->dims[d] = json_is_integer(dim) ? json_integer_value(dim) : -1;
    if (tensor->dims[d] < 0 || __builtin_mul_overflow(bytes, tensor->dims[d], &bytes)) return -1;
  }
  return bytes;
}

static meshc_error *bad_tensor(const safetensors_file *file, const char *name, const char *why) {
  return error_new(MESHC_INVALID_INPUT, "%s: tensor %s %s", file->path, name, why);
}

meshc_error *safetensors_find(const safetensors_file *file, const char *name,
                              safetensors_tensor *out) {
  *out = (safetensors_tensor){0};
  json_t *entry = json_object_get(file->header, name), *shape;
  if (!entry) return NULL;
  const char *type;
  json_int_t begin, end;
  if (json_unpack(entry, "{s:s, s:o, s:[II!]}", "dtype", &type, "shape", &shape, "data_offsets",
                  &begin, &end))
    return bad_tensor(file, name, "needs a dtype, a shape and two data_offsets");
  out->type = dtype_from_safetensors_name(type);
  if (out->type == DTYPE_NONE)
    return error_new(MESHC_UNSUPPORTED, "%s: tensor %s has type %s, which meshc does not support",
                     file->path, name, type);
  int64_t bytes = read_shape(shape, out);
  if (bytes < 0) return bad_tensor(file, name, "has an invalid shape");
  if (begin < 0 || end < begin || end - begin != bytes)
    return bad_tensor(file, name, "has data_offsets that do not match its shape");
  if ((uint64_t)end > file->size - file->data_start)
    return bad_tensor(file, name, "runs past the end of the file");
  out->data = file->bytes + file->data_start + begin;
  return NULL;
}

void safetensors_copy(safetensors_file *file, void *to, const char *from, size_t size) {
  memcpy(to, from, size);
  if (!file->touched || from < file->touched) file->touched = from;
  if (from + size > file->touched_end) file->touched_end = from + size;
  if (!file->is_mapped || file->touched_end - file->touched < RESIDENT_BYTES) return;
  char *page = (char *)file->touched - (uintptr_t)file->touched % sysconf(_SC_PAGESIZE);
  madvise(page, file->touched_end - page, MADV_DONTNEED);
  file->touched = file->touched_end = NULL;
}

void safetensors_close(safetensors_file *file) {
  json_decref(file->header);
  if (file->is_mapped)
    munmap(file->bytes, file->size);
  else
    free(file->bytes);
}

static int stored_rank(dtype type, int rank) { return rank + (type == DTYPE_C128); }

bool safetensors_holds(const safetensors_tensor *stored, dtype type, int rank,
                       const int64_t *dims) {
  if (stored->type != dtype_from_safetensors_name(dtype_safetensors_name(type))) return false;
  if (stored->rank != stored_rank(type, rank)) return false;
  for (int d = 0; d < stored->rank; d++)
    if (stored->dims[d] != (d < rank ? dims[d] : 2)) return false;
  return true;
}

/* Moves `*offset` past the tensor. NULL if memory ran out. */
static json_t *describe(const safetensors_entry *entry, json_int_t *offset) {
  json_t *shape = json_array();
  json_int_t begin = *offset, bytes = dtype_bytes(entry->type);
  for (int d = 0; d < stored_rank(entry->type, entry->rank); d++) {
    if (d < entry->rank) bytes *= entry->dims[d];
    if (json_array_append_new(shape, json_integer(d < entry->rank ? entry->dims[d] : 2))) {
      json_decref(shape);
      return NULL;
    }
  }
  *offset += bytes;
  return json_pack("{s:s, s:o, s:[II]}", "dtype", dtype_safetensors_name(entry->type), "shape",
                   shape, "data_offsets", begin, *offset);
}

meshc_error *safetensors_write_header(FILE *stream, const safetensors_entry *entries, int count) {
  json_t *header = json_object();
  json_int_t offset = 0;
  bool complete = true;
  for (int i = 0; i < count && complete; i++)
    complete = !json_object_set_new(header, entries[i].name, describe(&entries[i], &offset));
  char *json = complete ? json_dumps(header, JSON_COMPACT) : NULL;
  json_decref(header);
  if (!json) return error_out_of_memory();
  /* Spaces pad the header so that the data starts aligned. The stream remembers a failed write. */
  int64_t length = round_up((int64_t)strlen(json), LENGTH_BYTES);
  (void)fwrite(&length, LENGTH_BYTES, 1, stream);
  (void)fprintf(stream, "%-*s", (int)length, json);
  free(json);
  return NULL;
}
