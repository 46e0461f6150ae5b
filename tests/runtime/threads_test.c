/* Many threads use one client at once. It is also built with ThreadSanitizer. */
#include <malloc.h>
#include <pthread.h>
#include <stdatomic.h>

#include "tests/runtime/fixture.h"

enum { THREADS = 8, LAUNCHES = 100000, WARM_UP_LAUNCHES = 4000, DEVICES = 2, SLACK = 64 << 10 };

typedef struct {
  fixture *f;
  text image;
  int launches;
  atomic_int next_thread, callbacks;
} crowd;

static void count_callback(void *context, const meshc_error *error) {
  ((crowd *)context)->callbacks += !error;
}

/* Each way of launching in turn. The argument is destroyed while the launch may still need it. */
static meshc_error *launch_somehow(crowd *c, meshc_executable *sum, int way,
                                   meshc_buffer **arguments, meshc_buffer **results) {
  if (way == 0) return meshc_executable_run(sum, arguments, results);
  meshc_event *done = NULL;
  TRY(meshc_executable_launch(sum, arguments, results, NULL, way == 1 ? NULL : &done));
  if (way == 2) meshc_event_on_ready(done, count_callback, c);
  meshc_error *error = way == 3 ? meshc_event_wait(done, 0) : NULL;
  meshc_event_destroy(done);
  return error;
}

static meshc_error *sum_once(crowd *c, meshc_executable *sum, int32_t own, int turn) {
  meshc_buffer *arguments[DEVICES] = {0}, *results[DEVICES] = {0};
  int32_t values[DEVICES] = {own, turn};
  TRY(meshc_tensor_write(meshc_executable_argument(sum, 0), values, sizeof values, arguments));
  TRY(launch_somehow(c, sum, turn % 4, arguments, results));
  for (int d = 0; d < DEVICES; d++) meshc_buffer_destroy(arguments[d]);
  TRY(meshc_tensor_read(meshc_executable_result(sum, 0), results, values, sizeof values));
  for (int d = 0; d < DEVICES; d++) meshc_buffer_destroy(results[d]);
  if (values[0] == own + turn && values[1] == own + turn) return NULL;
  return error_new(MESHC_INTERNAL, "%d + %d gave %d and %d", own, turn, values[0], values[1]);
}

/* Now and then a thread loads an executable of its own, which shares the arena. */
static meshc_error *take_part(crowd *c) {
  int32_t own = c->next_thread++ * LAUNCHES;
  for (int turn = 0; turn < c->launches / THREADS; turn++) {
    meshc_executable *extra = NULL;
    meshc_memory_stats stats = MESHC_MEMORY_STATS_INIT;
    if (turn % 499 == 0) {
      TRY(meshc_executable_load(c->f->client, c->image.chars, c->image.length, &extra));
      TRY(meshc_client_memory_stats(c->f->client, 1, MESHC_MEMORY_DEVICE, &stats));
    }
    TRY(sum_once(c, extra ? extra : c->f->executable, own, turn));
    meshc_executable_destroy(extra);
  }
  return NULL;
}

static void *start_thread(void *c) { return take_part(c); }

/* Returns the bytes that the process has allocated afterwards. */
static size_t launch_from_all(crowd *c, int launches) {
  pthread_t threads[THREADS];
  c->launches = launches;
  for (int i = 0; i < THREADS; i++)
    assert_int_equal(pthread_create(&threads[i], NULL, start_thread, c), 0);
  for (int i = 0; i < THREADS; i++) {
    void *error;
    pthread_join(threads[i], &error);
    assert_ok(error);
  }
  assert_ok(fixture_load(c->f)); /* It comes after every callback. */
  struct mallinfo2 heap = mallinfo2();
  return heap.uordblks + heap.hblkhd;
}

static void launches_from_many_threads_leave_memory_flat(void **state) {
  fixture *f = fixture_begin(state, DEVICES);
  matrix_spec spec = {DTYPE_S32, DEVICES, 1, AXES({1, DEVICES})};
  Mexe__Slice *argument = fixture_argument(f, spec);
  Mexe__Slice *temporary = fixture_slice(f, MEXE__SLICE__BASE__ARENA, 0, argument->bytes);
  f->program->arena_bytes = temporary->bytes;
  fixture_copy(f, argument, temporary);
  fixture_collective(f, MEXE__COLLECTIVE__KIND__ALL_REDUCE, spec.split_rows, temporary,
                     fixture_result(f, spec));
  f->config.num_cores = 1;
  assert_ok(fixture_load(f));
  crowd c = {f, {.arena = &f->arena}};
  mexe_write(&f->container, &c.image);

  size_t before = launch_from_all(&c, WARM_UP_LAUNCHES);
  assert_in_range(launch_from_all(&c, LAUNCHES), 0, before + SLACK);
  assert_int_equal(c.callbacks, (WARM_UP_LAUNCHES + LAUNCHES) / 4);
  meshc_memory_stats stats = MESHC_MEMORY_STATS_INIT;
  assert_ok(meshc_client_memory_stats(f->client, 0, MESHC_MEMORY_DEVICE, &stats));
  assert_int_equal(stats.buffer_bytes, 0);
}

int main(void) {
  const struct CMUnitTest tests[] = {FIXTURE_TEST(launches_from_many_threads_leave_memory_flat)};
  return cmocka_run_group_tests(tests, NULL, NULL);
}
