/* Results to a safetensors file. Rank 0 writes it, so the hosts need no file system in common. */
#include <errno.h>
#include <stdlib.h>

#include "base/file.h"
#include "base/safetensors.h"
#include "runtime/executable.h"

typedef struct {
  const meshc_executable *exe;
  meshc_buffer *const *results;
  const char *path;
  file_writer writer; /* Zeroed on other ranks. */
  int write_status;   /* The errno of the first write to fail. */
} saving;

static meshc_error *begin_file(saving *s) {
  const meshc_executable *exe = s->exe;
  TRY(file_writer_open(&s->writer, s->path));
  safetensors_entry *entries = calloc(exe->num_results + 1, sizeof *entries);
  if (!entries) return error_out_of_memory();
  for (int i = 0; i < exe->num_results; i++) {
    const meshc_tensor *result = &exe->results[i];
    entries[i] =
        (safetensors_entry){result->key, result->type, result->layout.rank, result->layout.dims};
  }
  meshc_error *error = safetensors_write_header(s->writer.stream, entries, exe->num_results);
  free(entries);
  return error;
}

static void append(void *context, const void *bytes, size_t size) {
  saving *s = context;
  if (!s->write_status && fwrite(bytes, 1, size, s->writer.stream) < size) s->write_status = errno;
}

static meshc_error *check_writes(const saving *s) {
  if (!s->write_status) return NULL;
  return error_new(MESHC_IO_FAILURE, "cannot write %s: %s", s->path, strerror(s->write_status));
}

/* Each tensor begins with an agreement, which tells the others of rank 0's trouble with the file.
 */
static meshc_error *write_file(saving *s) {
  const meshc_executable *exe = s->exe;
  meshc_hosts *hosts = exe->hosts;
  bool is_writer = hosts_rank(hosts) == 0;
  meshc_error *own = is_writer ? begin_file(s) : NULL;
  for (int i = 0; i < exe->num_results; i++) {
    TRY(tensor_gather(&exe->results[i], s->results + (size_t)i * exe->num_devices, append, s, own));
    own = check_writes(s);
  }
  if (is_writer && !own) own = file_writer_commit(&s->writer);
  return hosts_agree(hosts, own, exe->fingerprint);
}

static meshc_error *save(void *context) {
  saving *s = context;
  meshc_error *error = write_file(s);
  file_writer_abandon(&s->writer);
  return error ? error_add_context(error, "while saving the results") : NULL;
}

meshc_error *meshc_results_save(const meshc_executable *executable, meshc_buffer *const *results,
                                const char *path) {
  TRY(executable_check_loaded(executable));
  return client_take_turn(executable->client, executable->hosts, save,
                          &(saving){executable, results, path});
}
