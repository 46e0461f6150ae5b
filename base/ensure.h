/* Checks on the compiler's own work. One that fails unwinds to the API's entry point as an error,
 * since the process may be a user's notebook or server. */
#pragma once

#include <setjmp.h>

#include "base/error.h"

typedef struct {
  jmp_buf *unwind; /* With none, a failure aborts. */
  meshc_error *error;
} ensure_catcher;

/* This thread's. */
ensure_catcher *ensure_current_catcher(void);

_Noreturn void ensure_failed(const char *condition, const char *file, int line);

#define ENSURE(condition) ((condition) ? (void)0 : ensure_failed(#condition, __FILE__, __LINE__))
