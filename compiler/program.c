/* The API's byte strings and programs. */
#include "compiler/program.h"

#include <stdlib.h>

#include "base/file.h"
#include "proto/container.h"

const char *meshc_version(void) { return MESHC_VERSION; }

static char *copy_with_nul(const void *data, size_t size) {
  char *copy = calloc(size + 1, 1);
  return copy && size ? memcpy(copy, data, size) : copy;
}

meshc_error *bytes_from_text(const text *contents, meshc_bytes **out) {
  meshc_bytes *bytes = malloc(sizeof *bytes);
  if (!bytes) return error_out_of_memory();
  *bytes = (meshc_bytes){copy_with_nul(contents->chars, contents->length), contents->length};
  if (!bytes->data) {
    free(bytes);
    return error_out_of_memory();
  }
  *out = bytes;
  return NULL;
}

const char *meshc_bytes_data(const meshc_bytes *bytes) { return bytes->data; }
size_t meshc_bytes_size(const meshc_bytes *bytes) { return bytes->size; }

meshc_error *meshc_bytes_save(const meshc_bytes *bytes, const char *path) {
  return file_write(path, bytes->data, bytes->size);
}

void meshc_bytes_destroy(meshc_bytes *bytes) {
  if (bytes) free(bytes->data);
  free(bytes);
}

/* Takes `data` over, also on failure. It is NULL if it could not be allocated. */
static meshc_error *adopt(const char *name, char *data, size_t size, meshc_program **out) {
  char *own_name = strdup(name);
  *out = data && own_name ? malloc(sizeof **out) : NULL;
  if (!*out) {
    free(own_name);
    free(data);
    return error_out_of_memory();
  }
  **out = (meshc_program){own_name, {data, size}};
  return NULL;
}

meshc_error *meshc_program_create(const char *name, const void *data, size_t size,
                                  meshc_program **out) {
  return adopt(name, copy_with_nul(data, size), size, out);
}

meshc_error *meshc_program_read_file(const char *path, meshc_program **out) {
  *out = NULL;
  char *data;
  size_t size;
  TRY(file_read(path, &data, &size));
  return adopt(strcmp(path, "-") == 0 ? "<stdin>" : path, data, size, out);
}

bool meshc_program_is_executable(const meshc_program *program) {
  return mexe_has_magic(program->bytes.data, program->bytes.size);
}

const meshc_bytes *meshc_program_bytes(const meshc_program *program) { return &program->bytes; }

void meshc_program_destroy(meshc_program *program) {
  if (!program) return;
  free(program->name);
  free(program->bytes.data);
  free(program);
}
