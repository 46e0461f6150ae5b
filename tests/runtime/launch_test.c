/* Asynchronous launches, memory that executables share, and the caller's own memory, on CPU devices
 * or GPUs. */
#include <semaphore.h>

#include "tests/runtime/fixture.h"

enum { MIB = 1 << 20, LENGTH = 4 };

static const matrix_spec row = {DTYPE_S32, 1, LENGTH};

static double own_index(int64_t index) { return (double)index; }

static meshc_memory_stats stats_of(const fixture *f) {
  meshc_memory_stats stats = MESHC_MEMORY_STATS_INIT;
  assert_ok(meshc_client_memory_stats(f->client, 0, MESHC_MEMORY_DEVICE, &stats));
  return stats;
}

static void assert_holds_indices(const meshc_buffer *buffer) {
  int32_t values[LENGTH];
  assert_ok(meshc_buffer_read(buffer, 0, values, sizeof values));
  assert_memory_equal(values, ((int32_t[]){0, 1, 2, 3}), sizeof values);
}

/* More launches than may be pending, each of which reads the last one's result. */
static void a_chain_of_launches_needs_no_waits(void **state) {
  fixture *f = fixture_begin_identity(state, 1, row);
  assert_ok(fixture_load(f));
  fixture_write(f, 0, own_index);
  for (int i = 0; i < 200; i++) {
    assert_ok(meshc_executable_launch(f->executable, f->arguments, f->results, NULL, NULL));
    meshc_buffer_destroy(f->arguments[0]);
    f->arguments[0] = f->results[0];
    f->results[0] = NULL;
  }
  assert_holds_indices(f->arguments[0]);
  assert_int_equal(stats_of(f).buffer_bytes, sizeof(int32_t[LENGTH]));
}

static void post(void *semaphore, const meshc_error *error) {
  if (!error) sem_post(semaphore);
}

static void a_callback_comes_whether_it_is_early_or_late(void **state) {
  fixture *f = fixture_begin_identity(state, 1, row);
  assert_ok(fixture_load(f));
  fixture_write(f, 0, own_index);
  sem_t called;
  sem_init(&called, false, 0);
  for (int is_late = 0; is_late <= 1; is_late++) {
    meshc_event *done;
    assert_ok(meshc_executable_launch(f->executable, f->arguments, f->results, NULL, &done));
    if (is_late) assert_ok(meshc_event_wait(done, 0));
    meshc_event_on_ready(done, post, &called);
    meshc_event_destroy(done);
    assert_int_equal(is_late ? sem_trywait(&called) : sem_wait(&called), 0);
    assert_holds_indices(f->results[0]);
  }
}

static meshc_executable *load_with_arena(fixture *f, uint64_t bytes) {
  f->program->arena_bytes = bytes;
  assert_ok(fixture_load(f));
  meshc_executable *loaded = f->executable;
  f->executable = NULL;
  return loaded;
}

static void executables_share_an_arena_and_their_arguments(void **state) {
  fixture *f = fixture_begin_identity(state, 1, row);
  f->config.memory_limit = 8 * MIB;
  meshc_executable *large = load_with_arena(f, 3 * MIB), *small = load_with_arena(f, MIB);
  assert_int_equal(stats_of(f).arena_bytes, 3 * MIB);
  assert_true(meshc_tensor_matches(meshc_executable_argument(large, 0),
                                   meshc_executable_argument(small, 0)));
  f->executable = small;
  fixture_write(f, 0, own_index);
  assert_ok(meshc_executable_launch(large, f->arguments, f->results, NULL, NULL));
  meshc_executable_destroy(large);
  assert_int_equal(stats_of(f).arena_bytes, MIB);
  assert_true(stats_of(f).peak_bytes > 3 * MIB);

  meshc_buffer **cache = &f->arguments[1], *extra;
  assert_ok(meshc_buffer_create(f->client, 0, MESHC_MEMORY_DEVICE, stats_of(f).free_bytes, cache));
  assert_error(meshc_buffer_create(f->client, 0, MESHC_MEMORY_DEVICE, 1, &extra),
               MESHC_OUT_OF_MEMORY, "over its limit of 8.00 MiB");
  assert_ok(fixture_run(f));
  assert_holds_indices(f->results[0]);
}

static void a_load_that_fails_leaves_the_others_their_arena(void **state) {
  fixture *f = fixture_begin_identity(state, 1, row);
  f->config.memory_limit = 8 * MIB;
  meshc_executable *small = load_with_arena(f, MIB);
  f->program->arena_bytes = 9 * MIB;
  assert_error(fixture_load(f), MESHC_OUT_OF_MEMORY, "while taking the arena");
  f->executable = small;
  assert_int_equal(stats_of(f).arena_bytes, MIB);
}

static void a_wrapped_buffer_is_the_callers_memory(void **state) {
  fixture *f = fixture_begin_identity(state, 1, row);
  assert_ok(fixture_load(f));
  fixture_write(f, 0, own_index);
  meshc_buffer **owner = &f->results[1];
  assert_ok(meshc_buffer_create(f->client, 0, MESHC_MEMORY_DEVICE, sizeof(int32_t[LENGTH]), owner));
  char *address = meshc_buffer_address(*owner);
  assert_error(meshc_buffer_wrap(f->client, 0, MESHC_MEMORY_DEVICE, address + 4, 4, f->results),
               MESHC_INVALID_OPTION, "aligned");
  assert_ok(meshc_buffer_wrap(f->client, 0, MESHC_MEMORY_DEVICE, address, meshc_buffer_size(*owner),
                              f->results));
  assert_ok(fixture_run(f));
  meshc_buffer_destroy(f->results[0]);
  f->results[0] = NULL;
  assert_holds_indices(*owner);
}

static void a_struct_from_another_release_is_read_as_far_as_it_goes(void **state) {
  fixture *f = fixture_begin_identity(state, 1, row);
  f->config.struct_size = offsetof(meshc_client_config, num_cores);
  f->config.num_cores = -1;
  assert_ok(fixture_load(f));
  meshc_memory_stats older = {offsetof(meshc_memory_stats, buffer_bytes), .free_bytes = 7};
  assert_ok(meshc_client_memory_stats(f->client, 0, MESHC_MEMORY_DEVICE, &older));
  assert_true(older.total_bytes > 0 && older.free_bytes == 7);
  assert_error(
      meshc_client_memory_stats(f->client, 0, MESHC_MEMORY_DEVICE, &(meshc_memory_stats){0}),
      MESHC_INVALID_OPTION, "_INIT");
}

static void arguments_answer_to_several_names(void **state) {
  fixture *f = fixture_begin(state, 1);
  char *names[] = {"params['h'][0]['w']", "params['b']", "moments['b']", "state.scale", "arg0"};
  for (int i = 0; i < 5; i++) {
    fixture_argument(f, row);
    f->program->arguments[i]->name = names[i];
  }
  assert_ok(fixture_load(f));
  const struct {
    const char *name;
    int index;
  } cases[] = {{names[0], 0}, {"params.h.0.w", 0}, {"h.0.w", 0}, {"moments.b", 2}, {"b", -1},
               {"scale", 3},  {"arg0", 0},         {"arg4", 4},  {"w", -1},        {"", -1}};
  for (size_t i = 0; i < sizeof cases / sizeof *cases; i++)
    assert_int_equal(meshc_executable_find_argument(f->executable, cases[i].name), cases[i].index);
}

int main(void) {
  const struct CMUnitTest tests[] = {
      FIXTURE_TEST(a_chain_of_launches_needs_no_waits),
      FIXTURE_TEST(a_callback_comes_whether_it_is_early_or_late),
      FIXTURE_TEST(executables_share_an_arena_and_their_arguments),
      FIXTURE_TEST(a_load_that_fails_leaves_the_others_their_arena),
      FIXTURE_TEST(a_wrapped_buffer_is_the_callers_memory),
      FIXTURE_TEST(a_struct_from_another_release_is_read_as_far_as_it_goes),
      FIXTURE_TEST(arguments_answer_to_several_names),
  };
  return cmocka_run_group_tests(tests, NULL, NULL);
}
