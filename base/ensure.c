#include "base/ensure.h"

#include <stdio.h>
#include <stdlib.h>

ensure_catcher *ensure_current_catcher(void) {
  static _Thread_local ensure_catcher catcher;
  return &catcher;
}

void ensure_failed(const char *condition, const char *file, int line) {
  ensure_catcher *catcher = ensure_current_catcher();
  catcher->error =
      error_new(MESHC_INTERNAL, "this is a bug in meshc: %s:%d expected %s", file, line, condition);
  if (catcher->unwind) longjmp(*catcher->unwind, 1);
  (void)fprintf(stderr, "%s\n", meshc_error_message(catcher->error));
  abort();
}
