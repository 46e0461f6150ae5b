/* Random sharded programs, partitioned and fused, against the evaluator on the whole arrays:
 *
 *   random_test TARGET FIRST_SEED COUNT
 *
 * A failure prints its program, ready for the command line. */
#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>
/* cmocka needs those four first. */
#include <cmocka.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>

#include "hlo/print.h"
#include "hlo/read.h"
#include "tests/random/generator.h"
#include "tests/support/agreement.h"

typedef struct {
  const char *target;
  uint64_t first_seed, count;
} trials;

static void for_each_program(const trials *t, void (*check)(arena *, const agreement_case *)) {
  jmp_buf unwind;
  if (setjmp(unwind)) fail_msg("out of memory");
  for (uint64_t seed = t->first_seed; seed < t->first_seed + t->count; seed++) {
    arena a = {.on_exhaustion = &unwind};
    check(&a, &(agreement_case){arena_printf(&a, "seed %" PRIu64, seed), generate_program(&a, seed),
                                t->target, seed});
    arena_release(&a);
  }
}

static void check_values(arena *a, const agreement_case *c) {
  (void)a;
  meshc_error *error = agreement_check(c);
  if (error && !agreement_lacks_hardware(error)) {
    (void)fputs(c->text, stdout);
    (void)fflush(stdout);
    fail_msg("%s", meshc_error_message(error));
  }
  meshc_error_free(error);
}

static const char *reprinted(arena *a, const char *name, const char *original) {
  hlo_module *module;
  meshc_error *error = hlo_read(a, a, &(hlo_input){name, original, strlen(original)}, &module);
  if (error) fail_msg("%s", meshc_error_message(error));
  text out = {a};
  hlo_print_module(&out, module, 0);
  return out.chars;
}

static void check_text(arena *a, const agreement_case *c) {
  const char *printed = reprinted(a, c->name, c->text);
  assert_string_equal(reprinted(a, c->name, printed), printed);
}

static void programs_agree_with_the_evaluator(void **state) {
  for_each_program(*state, check_values);
}
static void printed_text_loads_back_unchanged(void **state) {
  for_each_program(*state, check_text);
}

int main(int argc, char **argv) {
  if (argc != 4) {
    (void)fputs("usage: random_test TARGET FIRST_SEED COUNT\n", stderr);
    return 2;
  }
  trials t = {argv[1], strtoull(argv[2], NULL, 10), strtoull(argv[3], NULL, 10)};
  const struct CMUnitTest tests[] = {
      cmocka_unit_test_prestate(printed_text_loads_back_unchanged, &t),
      cmocka_unit_test_prestate(programs_agree_with_the_evaluator, &t),
  };
  return cmocka_run_group_tests(tests, NULL, NULL);
}
