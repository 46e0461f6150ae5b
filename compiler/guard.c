/* The place that an exhausted arena or a failed ENSURE unwinds to. */
#include "compiler/guard.h"

#include <locale.h>

#include "base/ensure.h"

/* Apart from its caller, so that nothing that unwinding could clobber is used afterwards. */
static meshc_error *run_or_unwind(arena *kept, arena *scratch, guarded_fn *work, void *context) {
  jmp_buf unwind;
  kept->on_exhaustion = scratch->on_exhaustion = &unwind;
  ensure_catcher *catcher = ensure_current_catcher(), outer = *catcher;
  *catcher = (ensure_catcher){&unwind};
  meshc_error *error = NULL;
  if (setjmp(unwind))
    error = catcher->error ? catcher->error : error_out_of_memory();
  else
    error = work(scratch, context);
  kept->on_exhaustion = scratch->on_exhaustion = NULL;
  *catcher = outer;
  return error;
}

meshc_error *guard_call(arena *kept, guarded_fn *work, void *context) {
  locale_t plain = newlocale(LC_ALL_MASK, "C", (locale_t)0);
  if (!plain) return error_out_of_memory();
  locale_t callers = uselocale(plain);
  arena scratch = {0};
  meshc_error *error = run_or_unwind(kept ? kept : &scratch, &scratch, work, context);
  arena_release(&scratch);
  uselocale(callers);
  freelocale(plain);
  return error;
}
