/* Whole tensors go to their shards and come back, in one process or several. */
#include "base/integers.h"
#include "tests/runtime/fixture.h"

static double own_index(int64_t index) { return (double)index; }

static void tensors_survive_any_sharding(void **state) {
  const matrix_spec specs[] = {
      {DTYPE_S32, 0, 3, AXES({1, 8})},
      {DTYPE_S32, 1, 5, AXES({1, 4})},                /* Three shards are all padding. */
      {DTYPE_S32, 5, 7, AXES({4, 2}), AXES({1, 4})},  /* Both sides are uneven. */
      {DTYPE_S32, 6, 9, WHOLE, AXES({1, 2}, {4, 2})}, /* Replicated along the rest. */
      {DTYPE_F64, 3, 100001, WHOLE, AXES({2, 2})},    /* Larger than the host's window. */
      {DTYPE_S32, 3, 3, AXES({1, 2})},                /* Each of four hosts has it all. */
  };
  for (int i = 0; i < COUNT_OF(specs); i++) {
    fixture *f = fixture_begin_identity(state, 8, specs[i]);
    assert_ok(fixture_load(f));
    fixture_write(f, 0, own_index);
    assert_ok(fixture_run(f));
    const double *values = fixture_read(f, 0);
    for (int64_t k = 0; k < specs[i].rows * specs[i].columns; k++)
      assert_true(values[k] == (double)k);
  }
}

int main(void) {
  const struct CMUnitTest tests[] = {FIXTURE_TEST(tensors_survive_any_sharding)};
  return cmocka_run_group_tests(tests, fixture_join_hosts, fixture_leave_hosts);
}
