/* The progress line. It is for people, so a file or a pipe gets none of it. */
#include <stdarg.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "cli/cli.h"

static bool is_forgone;

void cli_forgo_progress(void) { is_forgone = true; }

static bool is_wanted(void) {
  const char *terminal = getenv("TERM");
  return !is_forgone && isatty(STDERR_FILENO) && terminal && strcmp(terminal, "dumb") != 0;
}

void cli_clear_progress(void) {
  if (is_wanted()) fputs("\r\033[K", stderr);
}

void cli_show_progress(const char *format, ...) {
  if (!is_wanted()) return;
  char line[72]; /* One that wrapped could not be replaced. */
  va_list arguments;
  va_start(arguments, format);
  vsnprintf(line, sizeof line, format, arguments);
  va_end(arguments);
  fprintf(stderr, "\r\033[K%s...", line);
}
