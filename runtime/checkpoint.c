/* Arguments from, and results to, safetensors files. */
#include <stdlib.h>

#include "base/file.h"
#include "base/integers.h"
#include "base/safetensors.h"
#include "runtime/executable.h"

/* Leaves `stored->data` NULL if the file has the argument under none of its names. */
static meshc_error *find_argument(const safetensors_file *file, const meshc_tensor *argument,
                                  safetensors_tensor *stored) {
  const meshc_tensor *result = meshc_executable_result(argument->executable, argument->alias);
  const char *names[] = {argument->key, argument->name, result ? result->key : argument->key};
  for (int i = 0; i < COUNT_OF(names); i++) {
    TRY(safetensors_find(file, names[i], stored));
    if (!stored->data) continue;
    if (safetensors_holds(stored, argument->type, argument->layout.rank, argument->layout.dims))
      return NULL;
    return error_new(
        MESHC_INVALID_INPUT, "%s: tensor %s is %s, but the program takes %s", file->path, names[i],
        tensor_shape_text(stored->type, stored->dims, stored->rank).chars, argument->description);
  }
  return NULL;
}

static meshc_error *load_arguments(const meshc_executable *exe, const safetensors_file *file,
                                   meshc_buffer **arguments) {
  bool found_any = !exe->num_arguments;
  for (int i = 0; i < exe->num_arguments; i++, arguments += exe->num_devices) {
    const meshc_tensor *argument = &exe->arguments[i];
    safetensors_tensor stored;
    TRY(find_argument(file, argument, &stored));
    if (!stored.data) continue;
    TRY(meshc_tensor_write(argument, stored.data, tensor_size(argument), arguments));
    found_any = true;
  }
  if (found_any) return NULL;
  return error_new(MESHC_INVALID_INPUT, "%s has none of the program's arguments, such as %s",
                   file->path, exe->arguments[0].description);
}

meshc_error *meshc_arguments_load(const meshc_executable *executable, const char *path,
                                  meshc_buffer **arguments) {
  safetensors_file file;
  meshc_error *error = safetensors_open(&file, path);
  if (!error) error = load_arguments(executable, &file, arguments);
  safetensors_close(&file);
  return error;
}

static meshc_error *write_header(const meshc_executable *exe, FILE *stream) {
  safetensors_entry *entries = calloc(exe->num_results + 1, sizeof *entries);
  if (!entries) return error_out_of_memory();
  for (int i = 0; i < exe->num_results; i++) {
    const meshc_tensor *result = &exe->results[i];
    entries[i] =
        (safetensors_entry){result->key, result->type, result->layout.rank, result->layout.dims};
  }
  meshc_error *error = safetensors_write_header(stream, entries, exe->num_results);
  free(entries);
  return error;
}

static void append_to_stream(void *stream, const void *bytes, size_t size) {
  (void)fwrite(bytes, 1, size, stream); /* The commit sees a failure. */
}

meshc_error *meshc_results_save(const meshc_executable *executable, meshc_buffer *const *results,
                                const char *path) {
  file_writer writer;
  TRY(file_writer_open(&writer, path));
  meshc_error *error = write_header(executable, writer.stream);
  for (int i = 0; !error && i < executable->num_results; i++, results += executable->num_devices)
    error = tensor_gather(&executable->results[i], results, append_to_stream, writer.stream);
  if (!error) return file_writer_commit(&writer);
  file_writer_abandon(&writer);
  return error;
}
