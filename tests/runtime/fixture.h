/* Executables put together by hand, so that the runtime is tested without the compiler. */
#pragma once

#include <setjmp.h>
#include <stdarg.h>

#include "base/dtype.h"
#include "base/shard.h"
#include "meshc/runtime.h"
#include "proto/container.h"
#include "proto/message.h"

/* It needs the headers above. */
#include <cmocka.h>

enum { FIXTURE_MAX = 64 }; /* Of devices, tensors and commands alike. */

typedef struct {
  arena arena;
  mexe_container container;
  Mexe__Executable *program;
  meshc_client_config config;
  const int *chosen; /* Devices to load on, if any. `config` must then be set to have them. */
  int num_chosen;    /* Default: as many as the mesh has. */
  uint32_t num_transfers;
  meshc_client *client;
  meshc_executable *executable;
  meshc_buffer *arguments[FIXTURE_MAX * FIXTURE_MAX], *results[FIXTURE_MAX * FIXTURE_MAX];
} fixture;

/* The platform is CUDA if the environment has MESHC_TEST_GPU, and else the CPU. */
#define FIXTURE_TEST(test) cmocka_unit_test_setup_teardown(test, fixture_set_up, fixture_tear_down)
int fixture_set_up(void **state);
int fixture_tear_down(void **state);

/* For a group of tests that can also run as several processes, each with its share of the mesh. */
int fixture_join_hosts(void **state);
int fixture_leave_hosts(void **state);
int fixture_num_hosts(void);

/* Starts a new program on a mesh, dropping any earlier one. */
fixture *fixture_begin(void **state, int num_devices);

#define AXES(...)                            \
  ((shard_axes){(shard_axis[]){__VA_ARGS__}, \
                sizeof((shard_axis[]){__VA_ARGS__}) / sizeof(shard_axis)})
#define WHOLE ((shard_axes){0})

Mexe__AxisList *fixture_axes(fixture *f, shard_axes axes);
Mexe__Slice *fixture_slice(fixture *f, Mexe__Slice__Base base, size_t index, size_t bytes);

/* Each adds a matrix, and returns the slice that is a device's shard of it. */
typedef struct {
  dtype type;
  int64_t rows, columns;
  shard_axes split_rows, split_columns;
} matrix_spec;

Mexe__Slice *fixture_argument(fixture *f, matrix_spec spec);
Mexe__Slice *fixture_result(fixture *f, matrix_spec spec);

Mexe__Command *fixture_command(fixture *f, Mexe__Command__KindCase kind);
void fixture_copy(fixture *f, Mexe__Slice *source, Mexe__Slice *destination);

/* Begins a program that copies one argument to one result. */
fixture *fixture_begin_identity(void **state, int devices, matrix_spec spec);

/* Adds a collective and its wait. */
Mexe__Collective *fixture_collective(fixture *f, Mexe__Collective__Kind kind, shard_axes group,
                                     Mexe__Slice *input, Mexe__Slice *output);

/* These make the last `count` commands the body of a loop, or the last two a branch's cases. */
Mexe__Loop *fixture_loop(fixture *f, size_t count, uint64_t trips);
void fixture_branch(fixture *f, Mexe__Slice *index);

/* Moves an argument or a result to host memory, and returns its slice. */
Mexe__Slice *fixture_on_host(fixture *f, Mexe__Slice *tensor);
Mexe__Slice *fixture_temporary(fixture *f, meshc_memory memory, size_t bytes);

/* The first two start a transfer of the size of `device`. The third adds a stride to one, and the
 * last its wait. */
Mexe__Transfer *fixture_fetch(fixture *f, Mexe__Slice *host, Mexe__Slice *device);
Mexe__Transfer *fixture_store(fixture *f, Mexe__Slice *device, Mexe__Slice *host);
Mexe__Transfer *fixture_stride(fixture *f, Mexe__Transfer *transfer, int64_t stride);
Mexe__Transfer *fixture_await(fixture *f, Mexe__Transfer *transfer);

/* Makes the client, unless there is one, and loads the program. Skips the test on a machine that
 * has too few GPUs. */
meshc_error *fixture_load(fixture *f);
meshc_error *fixture_run(fixture *f);

/* Whole tensors, as doubles whatever their type. What is read lives in the fixture's arena. */
void fixture_write(fixture *f, int argument, double (*value)(int64_t index));
const double *fixture_read(fixture *f, int result);

void assert_ok(meshc_error *error);
void assert_error(meshc_error *error, meshc_code code, const char *part_of_message);
