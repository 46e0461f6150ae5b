/* Getting tensors in and out, and who owns which buffer, on CPU devices or GPUs. */
#include "tests/runtime/fixture.h"

static double own_index(int64_t index) { return (double)index; }

static void a_shard_holds_its_own_block_and_zeros(void **state) {
  fixture *f =
      fixture_begin_identity(state, 4, (matrix_spec){DTYPE_S32, 3, 5, AXES({1, 2}), AXES({2, 2})});
  assert_ok(fixture_load(f));
  fixture_write(f, 0, own_index);
  const meshc_tensor *tensor = meshc_executable_argument(f->executable, 0);
  assert_memory_equal(meshc_tensor_shard_dims(tensor), ((int64_t[]){2, 3}), 2 * sizeof(int64_t));
  assert_int_equal(meshc_tensor_shard_start(tensor, 2, 1), 3);
  int32_t shard[6];
  assert_ok(meshc_buffer_read(f->arguments[2], 0, shard, sizeof shard));
  assert_memory_equal(shard, ((int32_t[]){3, 4, 0, 8, 9, 0}), sizeof shard);
  assert_error(meshc_buffer_read(f->arguments[2], 4, shard, sizeof shard), MESHC_INVALID_OPTION,
               "do not lie");
}

static void a_copy_comes_after_the_launch_that_fills_its_source(void **state) {
  fixture *f = fixture_begin_identity(state, 2, (matrix_spec){DTYPE_S32, 2, 3, AXES({1, 2})});
  assert_ok(fixture_load(f));
  fixture_write(f, 0, own_index);
  int32_t row[3];
  meshc_buffer *copy, *larger;
  assert_ok(meshc_buffer_create(f->client, 0, MESHC_MEMORY_DEVICE, sizeof row, &copy));
  assert_ok(meshc_buffer_create(f->client, 0, MESHC_MEMORY_DEVICE, 2 * sizeof row, &larger));
  assert_ok(meshc_executable_launch(f->executable, f->arguments, f->results, NULL, NULL));
  assert_ok(meshc_buffer_copy(f->results[1], copy, NULL));
  assert_ok(meshc_buffer_read(copy, 0, row, sizeof row));
  assert_memory_equal(row, ((int32_t[]){3, 4, 5}), sizeof row);
  assert_error(meshc_buffer_copy(copy, larger, NULL), MESHC_INVALID_OPTION, "one size");
  meshc_buffer_destroy(copy);
  meshc_buffer_destroy(larger);
}

static void random_arguments_do_not_depend_on_the_mesh(void **state) {
  double first[35];
  for (int ways = 1; ways <= 4; ways += 3) {
    fixture *f =
        fixture_begin_identity(state, ways, (matrix_spec){DTYPE_F32, 5, 7, WHOLE, AXES({1, ways})});
    assert_ok(fixture_load(f));
    assert_ok(meshc_arguments_randomize(f->executable, 9, f->arguments));
    assert_ok(fixture_run(f));
    if (ways == 1) memcpy(first, fixture_read(f, 0), sizeof first);
    assert_memory_equal(fixture_read(f, 0), first, sizeof first);
  }
  assert_true(first[0] > 0 && first[0] != first[1]);
}

static fixture *load_with_donation(void **state) {
  matrix_spec spec = {DTYPE_F32, 2, 2};
  fixture *f = fixture_begin(state, 1);
  Mexe__Slice *donated = fixture_argument(f, spec);
  fixture_copy(f, fixture_argument(f, spec), donated);
  fixture_result(f, spec);
  f->program->results[0]->is_aliased = true;
  f->program->arguments[1]->name = "update";
  assert_ok(fixture_load(f));
  return f;
}

static void a_donated_buffer_moves_to_its_result(void **state) {
  fixture *f = load_with_donation(state);
  fixture_write(f, 1, own_index);
  assert_ok(meshc_arguments_randomize(f->executable, 0, f->arguments));
  const meshc_buffer *donated = f->arguments[0];
  assert_ok(fixture_run(f));
  assert_null(f->arguments[0]);
  assert_ptr_equal(f->results[0], donated);
  assert_true(fixture_read(f, 0)[3] == 3);
}

static void unsuitable_arguments_are_refused(void **state) {
  fixture *f = load_with_donation(state);
  fixture_write(f, 0, own_index);
  assert_error(fixture_run(f), MESHC_INVALID_INPUT, "arg1 (update, f32[2,2]) has no value");
  meshc_buffer *twice[] = {f->arguments[0], f->arguments[0]};
  assert_error(meshc_executable_run(f->executable, twice, f->results), MESHC_INVALID_OPTION,
               "also that of");
  assert_ok(meshc_buffer_create(f->client, 0, MESHC_MEMORY_DEVICE, 12, &f->arguments[1]));
  assert_error(fixture_run(f), MESHC_INVALID_OPTION,
               "needs 16 bytes on device 0, but its buffer has 12");
}

static void a_command_out_of_bounds_is_refused_at_load(void **state) {
  fixture *f = fixture_begin_identity(state, 1, (matrix_spec){DTYPE_F32, 2, 2});
  f->program->commands[0]->copy->source->offset = 4;
  assert_error(fixture_load(f), MESHC_INVALID_INPUT, "in command.0");
}

static void an_executable_for_another_processor_is_refused(void **state) {
  fixture *f = fixture_begin(state, 1);
  f->program->target->architecture = "vax";
  f->program->target->compute_capability = 990;
  assert_error(fixture_load(f), MESHC_UNSUPPORTED, "the executable is for");
}

static void a_plan_larger_than_the_machine_is_refused(void **state) {
  fixture *f = fixture_begin(state, 1);
  f->program->arena_bytes = UINT64_C(1) << 50;
  assert_error(fixture_load(f), MESHC_OUT_OF_MEMORY, "need");
}

int main(void) {
  const struct CMUnitTest tests[] = {
      FIXTURE_TEST(a_shard_holds_its_own_block_and_zeros),
      FIXTURE_TEST(a_copy_comes_after_the_launch_that_fills_its_source),
      FIXTURE_TEST(random_arguments_do_not_depend_on_the_mesh),
      FIXTURE_TEST(a_donated_buffer_moves_to_its_result),
      FIXTURE_TEST(unsuitable_arguments_are_refused),
      FIXTURE_TEST(a_command_out_of_bounds_is_refused_at_load),
      FIXTURE_TEST(an_executable_for_another_processor_is_refused),
      FIXTURE_TEST(a_plan_larger_than_the_machine_is_refused),
  };
  return cmocka_run_group_tests(tests, NULL, NULL);
}
