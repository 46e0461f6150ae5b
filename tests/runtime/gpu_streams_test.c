/* What a caller shares with the runtime: its choice of GPUs, its streams, its device pointers and
 * its handlers' work. */
#include <math.h>
#include <stdlib.h>

#include "base/clock.h"
#include "tests/gpusim/programs.h"

enum { DEVICES = 2, WORD = sizeof(int32_t), PADDED_WORD = 16, BUSYWORK = 100 };

static const int ordinals[DEVICES] = {1, 0};

/* The client keeps the context alive. */
static void enter(int device) {
  CUcontext context;
  CUDA(cuDevicePrimaryCtxRetain, &context, ordinals[device]);
  CUDA(cuDevicePrimaryCtxRelease, ordinals[device]);
  CUDA(cuCtxPushCurrent, context);
}

static void leave(void) { CUDA(cuCtxPopCurrent, &(CUcontext){0}); }

#define ON_EACH_DEVICE(d) for (int d = 0; d < DEVICES && (enter(d), true); leave(), d++)

static fixture *load_total(void **state) {
  fixture *f = program_begin_total(state, DEVICES);
  f->config.gpus = ordinals;
  assert_ok(fixture_load(f));
  return f;
}

/* The host never waits between the caller's work and the step's. That work is drawn out, so that
 * the step would overtake it if it could. */
static void check_ordering(void **state, bool uses_default_stream) {
  fixture *f = load_total(state);
  CUstream streams[DEVICES] = {0};
  CUdeviceptr input[DEVICES], output[DEVICES], copy[DEVICES];
  ON_EACH_DEVICE(d) {
    if (!uses_default_stream) CUDA(cuStreamCreate, &streams[d], CU_STREAM_NON_BLOCKING);
    CUDA(cuMemAlloc, &input[d], PADDED_WORD);
    CUDA(cuMemAlloc, &output[d], PADDED_WORD);
    CUDA(cuMemAlloc, &copy[d], PADDED_WORD);
    assert_ok(meshc_buffer_wrap(f->client, d, MESHC_MEMORY_DEVICE, (void *)input[d], WORD,
                                &f->arguments[d]));
    assert_ok(meshc_buffer_wrap(f->client, d, MESHC_MEMORY_DEVICE, (void *)output[d], WORD,
                                &f->results[d]));
  }
  meshc_launch_config config = MESHC_LAUNCH_CONFIG_INIT;
  config.streams = (void *const *)streams;
  for (int step = 1; step <= 20; step++) {
    ON_EACH_DEVICE(d) {
      for (int i = 0; i < BUSYWORK; i++) CUDA(cuMemsetD8Async, input[d], 0, WORD, streams[d]);
      CUDA(cuMemsetD8Async, input[d], step, 1, streams[d]);
    }
    meshc_event *done;
    assert_ok(meshc_executable_launch(f->executable, f->arguments, f->results, &config, &done));
    ON_EACH_DEVICE(d) {
      int32_t value;
      CUDA(cuMemcpyDtoDAsync, copy[d], output[d], WORD, streams[d]);
      while (test_driver()->cuStreamQuery(streams[d]) == CUDA_ERROR_NOT_READY) clock_sleep(1e-4);
      CUDA(cuMemcpyDtoHAsync, &value, copy[d], WORD, streams[d]);
      assert_int_equal(value, DEVICES * (step + 1) + 1);
    }
    assert_ok(meshc_event_wait(done, 0));
    meshc_event_destroy(done);
  }
  ON_EACH_DEVICE(d) {
    if (streams[d]) CUDA(cuStreamDestroy, streams[d]);
    CUDA(cuMemFree, input[d]);
    CUDA(cuMemFree, output[d]);
    CUDA(cuMemFree, copy[d]);
  }
}

static void a_step_takes_its_place_in_the_callers_streams(void **state) {
  check_ordering(state, false);
}

static void the_default_stream_will_do(void **state) { check_ordering(state, true); }

/* The step cannot finish, so the stream is busy only if it waits for the step. */
static void later_work_waits_for_a_step_that_is_held_up(void **state) {
  require_gpusim();
  fixture *f = program_begin_total(state, DEVICES);
  f->config.gpus = ordinals;
  f->config.timeout_seconds = 2;
  assert_ok(fixture_load(f));
  program_set_argument(f, 1);
  setenv("GPUSIM_STALL_RANK", "1", true);
  meshc_launch_config config = MESHC_LAUNCH_CONFIG_INIT;
  config.streams = (void *[DEVICES]){0};
  meshc_event *done;
  enter(0);
  assert_ok(meshc_executable_launch(f->executable, f->arguments, f->results, &config, &done));
  CUresult status = test_driver()->cuStreamQuery(NULL);
  leave();
  assert_error(meshc_event_wait(done, INFINITY), MESHC_DEVICE_FAILURE, "has not finished");
  meshc_event_destroy(done);
  assert_int_equal(status, CUDA_ERROR_NOT_READY);
}

static void streams_that_cannot_be_used_are_refused(void **state) {
  fixture *f = load_total(state);
  program_set_argument(f, 1);
  assert_ok(fixture_run(f));
  CUstream streams[DEVICES] = {CU_STREAM_PER_THREAD};
  meshc_launch_config config = {.streams = (void *const *)streams};
  assert_error(program_launch(f, config), MESHC_INVALID_OPTION, "CU_STREAM_PER_THREAD");
  CUgraph graph;
  enter(0);
  CUDA(cuStreamCreate, &streams[0], CU_STREAM_NON_BLOCKING);
  CUDA(cuStreamBeginCapture, streams[0], CU_STREAM_CAPTURE_MODE_THREAD_LOCAL);
  assert_error(program_launch(f, config), MESHC_INVALID_OPTION, "being captured");
  CUDA(cuStreamEndCapture, streams[0], &graph);
  CUDA(cuGraphDestroy, graph);
  CUDA(cuStreamDestroy, streams[0]);
  leave();
  program_check(f, 2, 7);
}

static meshc_error *copy_word(void *api, const meshc_call *call) {
  return DRIVER((const cuda_libraries *)api, cuMemcpyDtoDAsync, (CUdeviceptr)call->addresses[1],
                (CUdeviceptr)call->addresses[0], WORD, call->stream);
}

static void a_handlers_work_is_in_order_with_the_kernels(void **state) {
  fixture *f = program_begin(state, DEVICES);
  Mexe__Slice *before = program_temporary(f, 1), *after = program_temporary(f, 1);
  program_increment(f, program_argument(f), before);
  program_call(f, "call", before, after);
  program_increment(f, after, program_result(f));
  program_load_with_handler(f, copy_word, (void *)test_driver());
  for (int step = 0; step < 4; step++) program_check(f, step, step + 2);
}

static meshc_error *double_on_the_host(void *context, const meshc_call *call) {
  (void)context;
  int32_t word;
  TRY(meshc_call_read(call, 0, &word, sizeof word));
  word *= 2;
  return meshc_call_write(call, 1, &word, sizeof word);
}

static void a_handler_may_work_on_the_host(void **state) {
  fixture *f = program_begin(state, DEVICES);
  Mexe__Slice *before = program_temporary(f, 1), *after = program_temporary(f, 1);
  program_increment(f, program_argument(f), before);
  program_call(f, "call", before, after);
  program_increment(f, after, program_result(f));
  program_load_with_handler(f, double_on_the_host, NULL);
  for (int step = 0; step < 4; step++) program_check(f, step, 2 * (step + 1) + 1);
}

static void the_gpus_in_sight_are_counted(void **state) {
  (void)state;
  require_gpusim();
  setenv("CUDA_VISIBLE_DEVICES", "4,1,2", true);
  assert_int_equal(meshc_count_gpus(), 3);
  setenv("CUDA_VISIBLE_DEVICES", "", true);
  assert_int_equal(meshc_count_gpus(), 0);
}

static void gpus_must_exist_and_differ(void **state) {
  fixture *f = program_begin_total(state, DEVICES);
  f->config.gpus = (int[]){0, 1000};
  assert_error(fixture_load(f), MESHC_INVALID_OPTION, "there is no GPU 1000");
  f->config.gpus = (int[]){0, 0};
  assert_error(fixture_load(f), MESHC_INVALID_OPTION, "devices 0 and 1 of the mesh are both GPU 0");
}

int main(void) {
  const struct CMUnitTest tests[] = {
      GPU_TEST(a_step_takes_its_place_in_the_callers_streams),
      GPU_TEST(the_default_stream_will_do),
      GPU_TEST(later_work_waits_for_a_step_that_is_held_up),
      GPU_TEST(streams_that_cannot_be_used_are_refused),
      GPU_TEST(a_handlers_work_is_in_order_with_the_kernels),
      GPU_TEST(a_handler_may_work_on_the_host),
      GPU_TEST(the_gpus_in_sight_are_counted),
      GPU_TEST(gpus_must_exist_and_differ),
  };
  return cmocka_run_group_tests(tests, NULL, NULL);
}
