/* Transfers on their own streams: in graphs, in profiles and beside the caller's work. And that
 * under gpusim a wait that comes too late never goes unnoticed. */
#include <stdlib.h>

#include "base/integers.h"
#include "runtime/profile.h"
#include "tests/gpusim/programs.h"

#define HOST MESHC_MEMORY_PINNED_HOST

enum { DEVICES = 2, WORD = sizeof(int32_t), SEEDS = 8, LONG_LOOP = 600 };

typedef enum {
  NO_MISTAKE,
  REUSES_THE_SOURCE,
  FETCHES_TOO_SOON,
  READS_TOO_SOON,
  NUM_MISTAKES
} mistake;

/* result = argument + 2, by way of the host. Each mistake puts one wait after what it should guard.
 */
static fixture *begin_detour(void **state, mistake made) {
  fixture *f = program_begin(state, DEVICES);
  Mexe__Slice *out = program_temporary(f, 1), *back = program_temporary(f, 1);
  Mexe__Slice *parked = fixture_temporary(f, HOST, WORD);
  program_increment(f, program_argument(f), out);
  Mexe__Transfer *store = fixture_store(f, out, parked);
  if (made == REUSES_THE_SOURCE) program_increment(f, out, out);
  if (made != FETCHES_TOO_SOON) fixture_await(f, store);
  Mexe__Transfer *fetch = fixture_fetch(f, parked, back);
  if (made == FETCHES_TOO_SOON) fixture_await(f, store);
  if (made != READS_TOO_SOON) fixture_await(f, fetch);
  program_increment(f, back, program_result(f));
  if (made == READS_TOO_SOON) fixture_await(f, fetch);
  return f;
}

static bool gives_the_answer(fixture *f, int32_t argument) {
  int32_t value = 0;
  program_set_argument(f, argument);
  meshc_error *error = fixture_run(f);
  if (!error) error = meshc_buffer_read(f->results[0], 0, &value, WORD);
  meshc_error_free(error);
  return !error && value == argument + 2;
}

/* The second step and the third are graphs. After a fault nothing more runs. */
static void a_late_wait_always_shows(void **state) {
  require_gpusim();
  for (int seed = 0; seed < SEEDS; seed++)
    for (mistake made = 0; made < NUM_MISTAKES; made++) {
      fixture *f = begin_detour(state, made);
      setenv("GPUSIM_SEED", arena_printf(&f->arena, "%d", seed), true);
      assert_ok(fixture_load(f));
      for (int step = 0; step < (made == FETCHES_TOO_SOON ? 1 : 3); step++)
        assert_int_equal(gives_the_answer(f, 10 * step + 10), made == NO_MISTAKE);
    }
}

static void a_graph_follows_the_host_arena(void **state) {
  fixture *f = begin_detour(state, NO_MISTAKE);
  assert_ok(fixture_load(f));
  for (int round = 0; round < 2; round++) {
    take_counts();
    for (int step = 0; step < 3; step++) program_check(f, step, step + 2);
    gpusim_counts counts = take_counts();
    assert_int_equal(counts.captures, DEVICES);
    assert_int_equal(counts.graph_launches, 2 * DEVICES);
    assert_ok(meshc_client_release_arenas(f->client, HOST));
  }
}

/* Trip t adds 1 to word t, sums it over one device, and leaves it in word t + 1. */
static void check_long_loop(void **state, int64_t stride, int graphs_a_step) {
  fixture *f = program_begin(state, DEVICES);
  Mexe__Slice *word = program_temporary(f, 1), *sum = program_temporary(f, 1);
  Mexe__Slice *words = fixture_temporary(f, HOST, (LONG_LOOP + 1L) * WORD);
  fixture_await(f, fixture_store(f, program_argument(f), words));
  fixture_await(f, fixture_stride(f, fixture_fetch(f, words, word), stride));
  program_increment(f, word, word);
  program_sum(f, AXES({1, 1}), word, sum, "all-reduce");
  fixture_await(f, fixture_stride(f, fixture_store(f, sum, words), stride))->host->offset += stride;
  fixture_loop(f, 7, LONG_LOOP);
  fixture_await(f, fixture_fetch(f, words, program_result(f)))->host->offset += stride * LONG_LOOP;
  assert_ok(fixture_load(f));
  for (int step = 0; step < 3; step++) {
    take_counts();
    program_check(f, step, step + LONG_LOOP);
  }
  assert_int_equal(take_counts().graph_launches, DEVICES * graphs_a_step);
}

static void a_long_loop_replays_its_body_unless_a_transfer_moves(void **state) {
  check_long_loop(state, 0, LONG_LOOP + 2);
  check_long_loop(state, WORD, 2);
}

static void no_graph_cuts_short_a_transfer_that_spans_a_loop(void **state) {
  fixture *f = program_begin(state, DEVICES);
  Mexe__Slice *parked = fixture_temporary(f, HOST, WORD), *busy = program_temporary(f, 1);
  Mexe__Transfer *store = fixture_store(f, program_argument(f), parked);
  program_increment(f, program_argument(f), busy);
  fixture_loop(f, 1, 5L * LONG_LOOP);
  fixture_await(f, store);
  fixture_await(f, fixture_fetch(f, parked, program_result(f)));
  assert_ok(fixture_load(f));
  take_counts();
  for (int step = 0; step < 3; step++) program_check(f, step, step);
  assert_int_equal(take_counts().captures, 0);
}

static void a_profile_has_a_lane_for_each_direction(void **state) {
  fixture *f = begin_detour(state, NO_MISTAKE);
  assert_ok(fixture_load(f));
  program_set_argument(f, 1);
  meshc_profile *profile;
  assert_ok(meshc_profile_create(f->executable, &profile));
  assert_ok(program_launch(f, (meshc_launch_config){.profile = profile}));
  program_assert_result(f, 3);
  static const lane lanes[] = {LANE_KERNELS, LANE_TO_HOST, LANE_TO_DEVICE, LANE_KERNELS};
  const profile_span *spans = profile->devices[1].spans;
  assert_int_equal(profile->devices[1].num_spans, COUNT_OF(lanes));
  for (int i = 0; i < COUNT_OF(lanes); i++) {
    assert_int_equal(spans[i].lane, lanes[i]);
    assert_true(!i || spans[i].start >= spans[i - 1].start);
  }
  meshc_profile_destroy(profile);
}

/* The caller's copy to the argument is still queued at the launch, and its wait covers the store.
 */
static void the_callers_pinned_memory_is_in_order_with_its_stream(void **state) {
  fixture *f = program_begin(state, 1);
  Mexe__Slice *word = program_temporary(f, 1);
  fixture_await(f, fixture_fetch(f, fixture_on_host(f, program_argument(f)), word));
  program_increment(f, word, word);
  fixture_await(f, fixture_store(f, word, fixture_on_host(f, program_result(f))));
  assert_ok(fixture_load(f));
  int32_t pageable, *pinned;
  assert_error(meshc_buffer_wrap(f->client, 0, HOST, &pageable, WORD, f->arguments),
               MESHC_INVALID_OPTION, "is not pinned");
  CUcontext context;
  CUstream stream;
  CUdeviceptr input;
  CUDA(cuDevicePrimaryCtxRetain, &context, 0);
  CUDA(cuCtxPushCurrent, context);
  CUDA(cuStreamCreate, &stream, CU_STREAM_NON_BLOCKING);
  CUDA(cuMemAlloc, &input, WORD);
  CUDA(cuMemHostAlloc, (void **)&pinned, 2 * sizeof *pinned, 0);
  assert_ok(meshc_buffer_wrap(f->client, 0, HOST, &pinned[0], WORD, f->arguments));
  assert_ok(meshc_buffer_wrap(f->client, 0, HOST, &pinned[1], WORD, f->results));
  meshc_launch_config config = MESHC_LAUNCH_CONFIG_INIT;
  config.streams = (void *[]){stream};
  for (int step = 1; step <= 4; step++) {
    meshc_event *done;
    CUDA(cuMemsetD32Async, input, step, 1, stream);
    CUDA(cuMemcpyDtoHAsync, pinned, input, WORD, stream);
    assert_ok(meshc_executable_launch(f->executable, f->arguments, f->results, &config, &done));
    while (test_driver()->cuStreamQuery(stream) == CUDA_ERROR_NOT_READY) continue;
    assert_int_equal(pinned[1], step + 1);
    assert_ok(meshc_event_wait(done, 0));
    meshc_event_destroy(done);
  }
  CUDA(cuMemFreeHost, pinned);
  CUDA(cuMemFree, input);
  CUDA(cuStreamDestroy, stream);
  CUDA(cuCtxPopCurrent, &context);
  CUDA(cuDevicePrimaryCtxRelease, 0);
}

static void a_transfer_behind_a_stuck_collective_meets_the_deadline(void **state) {
  require_gpusim();
  fixture *f = program_begin_total(state, DEVICES);
  fixture_await(f, fixture_store(f, program_result(f), fixture_temporary(f, HOST, WORD)));
  f->config.timeout_seconds = 1;
  assert_ok(fixture_load(f));
  program_set_argument(f, 1);
  setenv("GPUSIM_STALL_RANK", "1", true);
  assert_error(fixture_run(f), MESHC_DEVICE_FAILURE, "all-reduce from model.py:3");
}

static void a_failure_to_pin_says_so(void **state) {
  require_gpusim();
  fixture *f = program_begin(state, 1);
  fixture_temporary(f, HOST, 2 << 20);
  setenv("GPUSIM_PINNED_MIB", "1", true);
  assert_error(fixture_load(f), MESHC_OUT_OF_MEMORY,
               "cannot pin 2.00 MiB of host memory for GPU 0");
}

int main(void) {
  const struct CMUnitTest tests[] = {
      GPU_TEST(a_late_wait_always_shows),
      GPU_TEST(a_graph_follows_the_host_arena),
      GPU_TEST(a_long_loop_replays_its_body_unless_a_transfer_moves),
      GPU_TEST(no_graph_cuts_short_a_transfer_that_spans_a_loop),
      GPU_TEST(a_profile_has_a_lane_for_each_direction),
      GPU_TEST(the_callers_pinned_memory_is_in_order_with_its_stream),
      GPU_TEST(a_transfer_behind_a_stuck_collective_meets_the_deadline),
      GPU_TEST(a_failure_to_pin_says_so),
  };
  return cmocka_run_group_tests(tests, NULL, NULL);
}
