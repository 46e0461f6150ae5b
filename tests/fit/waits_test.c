/* waits_test MODULE: under gpusim, each wait for a copy in the module's plan is needed where it is.
 * The run goes wrong if one is dropped, or put off to the end of its list of commands. */
#include <stdio.h>
#include <stdlib.h>

#include "base/file.h"
#include "tests/support/agreement.h"

typedef struct {
  uint32_t transfer;
  bool drops, was_found;
} fault;

static void spoil_list(fault *f, Mexe__Command **commands, size_t *count) {
  for (size_t i = 0; i < *count && !f->was_found; i++) {
    Mexe__Command *command = commands[i];
    if (command->kind_case == MEXE__COMMAND__KIND_LOOP)
      spoil_list(f, command->loop->body, &command->loop->n_body);
    if (command->kind_case != MEXE__COMMAND__KIND_TRANSFER_WAIT ||
        command->transfer_wait->transfer != f->transfer)
      continue;
    for (; i + 1 < *count; i++) commands[i] = commands[i + 1];
    commands[i] = command;
    *count -= f->drops;
    f->was_found = true;
  }
}

static void spoil(Mexe__Executable *executable, void *f) {
  spoil_list(f, executable->commands, &executable->n_commands);
}

/* Returns how many faults went unnoticed, counting a module without any to make as one. */
static int count_unnoticed(const char *path, const char *program, bool drops) {
  int unnoticed = 0;
  for (uint32_t transfer = 0;; transfer++) {
    fault f = {transfer, drops};
    meshc_error *error = agreement_check(
        &(agreement_case){path, program, "a100", .seed = 1, .tamper = spoil, .context = &f});
    bool has_failed = error;
    printf("%s wait %u: %s\n",
           !f.was_found ? "there is no"
           : drops      ? "without"
                        : "with a late",
           transfer, error ? meshc_error_message(error) : "the results are right");
    meshc_error_free(error);
    if (!f.was_found) return unnoticed + (has_failed || transfer == 0);
    unnoticed += !has_failed;
  }
}

int main(int argc, char **argv) {
  char *program = NULL;
  size_t size;
  meshc_error *error = argc == 2 ? file_read(argv[1], &program, &size) : NULL;
  if (!program) {
    puts(error ? meshc_error_message(error) : "usage: waits_test MODULE");
    meshc_error_free(error);
    return 2;
  }
  int unnoticed =
      count_unnoticed(argv[1], program, true) + count_unnoticed(argv[1], program, false);
  free(program);
  return unnoticed > 0;
}
