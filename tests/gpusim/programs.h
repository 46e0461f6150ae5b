/* Small programs for the tests of the CUDA backend. Each device has one s32 for an argument and one
 * for a result, and the one kernel adds 1. */
#pragma once

#include "runtime/cuda/libraries.h"
#include "tests/gpusim/counts.h"
#include "tests/runtime/fixture.h"

/* Skips the test on real GPUs. */
void require_gpusim(void);
gpusim_counts take_counts(void);
const cuda_libraries *test_driver(void);
#define CUDA(function, ...) assert_ok(DRIVER(test_driver(), function, __VA_ARGS__))

/* Tests stage failures through the environment; this clears it again. */
#define GPU_TEST(test) cmocka_unit_test_setup_teardown(test, fixture_set_up, gpu_tear_down)
int gpu_tear_down(void **state);

fixture *program_begin(void **state, int num_devices);
Mexe__Slice *program_argument(fixture *f);
Mexe__Slice *program_result(fixture *f);
Mexe__Slice *program_temporary(fixture *f, int num_words);

void program_increment(fixture *f, Mexe__Slice *from, Mexe__Slice *to);
void program_sum(fixture *f, shard_axes group, Mexe__Slice *from, Mexe__Slice *to,
                 const char *label);
void program_call(fixture *f, const char *target, Mexe__Slice *from, Mexe__Slice *to);

/* Begins result = 1 + (the sum over all devices of argument + 1). */
fixture *program_begin_total(void **state, int num_devices);

/* Loads with a handler for the target "call". */
void program_load_with_handler(fixture *f, meshc_handler_fn *handler, void *context);

/* On each of this host's devices. */
void program_set_argument(fixture *f, int32_t value);
void program_assert_result(fixture *f, int32_t expected);
void program_check(fixture *f, int32_t argument, int32_t expected);

/* Launches, and waits. */
meshc_error *program_launch(fixture *f, meshc_launch_config config);
