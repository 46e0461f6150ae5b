/* Writes a standalone program: the runner, which is built into meshc, then the executable and a
 * trailer. The system's loader ignores what follows the runner, so no linker is needed. */
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>

#include "cli/cli.h"

__asm__(
    ".pushsection .rodata\n"
    "runner_start: .incbin \"" RUNNER_PATH
    "\"\n"
    "runner_end:\n"
    ".popsection");
extern const char runner_start[] __attribute__((visibility("hidden")));
extern const char runner_end[] __attribute__((visibility("hidden")));

/* Whoever may read it may run it. */
static meshc_error *make_runnable(const char *path) {
  struct stat status;
  if (cli_is_dash(path) || stat(path, &status) || !S_ISREG(status.st_mode) ||
      !chmod(path, status.st_mode | (status.st_mode & (S_IRUSR | S_IRGRP | S_IROTH)) >> 2))
    return NULL;
  return meshc_error_create(MESHC_IO_FAILURE,
                            "the program is written, but cannot be made runnable");
}

meshc_error *cli_save_standalone(const meshc_bytes *image, const char *path) {
  standalone_trailer trailer = {meshc_bytes_size(image), STANDALONE_MAGIC};
  size_t runner_size = (uintptr_t)runner_end - (uintptr_t)runner_start;
  size_t size = runner_size + trailer.image_size + sizeof trailer;
  char *contents = cli_allocate(size, 1), *end = mempcpy(contents, runner_start, runner_size);
  end = mempcpy(end, meshc_bytes_data(image), trailer.image_size);
  memcpy(end, &trailer, sizeof trailer);
  meshc_program *whole;
  meshc_error *error = meshc_program_create(path, contents, size, &whole);
  free(contents);
  if (!error) error = meshc_bytes_save(meshc_program_bytes(whole), path);
  meshc_program_destroy(whole);
  return error ? error : make_runnable(path);
}
