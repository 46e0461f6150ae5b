/* Pinned host memory: buffers there, its arena and limit, and the transfers that programs make. */
#include <stdlib.h>
#include <unistd.h>

#include "base/integers.h"
#include "tests/runtime/fixture.h"

#define HOST MESHC_MEMORY_PINNED_HOST

enum { DEVICES = 2, ROWS = 6, COLUMNS = 64, ROW = COLUMNS * sizeof(int32_t), SHARD = ROWS * ROW };

#define MATRIX ((matrix_spec){DTYPE_S32, (int64_t)DEVICES * ROWS, COLUMNS, AXES({1, DEVICES})})

static double counting(int64_t index) { return (double)index; }

static meshc_memory_stats stats_of(const fixture *f, meshc_memory memory) {
  meshc_memory_stats stats = MESHC_MEMORY_STATS_INIT;
  assert_ok(meshc_client_memory_stats(f->client, 0, memory, &stats));
  return stats;
}

/* Three runs, so that a GPU also captures a graph and replays it. */
static void assert_rows(fixture *f, const int *from) {
  assert_ok(fixture_load(f));
  fixture_write(f, 0, counting);
  for (int run = 0; run < 3; run++) {
    assert_ok(fixture_run(f));
    const double *values = fixture_read(f, 0);
    for (int i = 0; i < DEVICES * ROWS * COLUMNS; i++) {
      int row = i / COLUMNS % ROWS;
      assert_int_equal(values[i], i + (from ? from[row] - row : 0) * COLUMNS);
    }
  }
}

/* From the argument, through the device and the host's arena, to the result. */
static fixture *begin_round_trip(void **state) {
  fixture *f = fixture_begin(state, DEVICES);
  Mexe__Slice *near = fixture_temporary(f, MESHC_MEMORY_DEVICE, SHARD);
  Mexe__Slice *again = fixture_temporary(f, MESHC_MEMORY_DEVICE, SHARD);
  Mexe__Slice *far = fixture_temporary(f, HOST, SHARD);
  fixture_await(f, fixture_fetch(f, fixture_on_host(f, fixture_argument(f, MATRIX)), near));
  fixture_await(f, fixture_store(f, near, far));
  fixture_await(f, fixture_fetch(f, far, again));
  fixture_await(f, fixture_store(f, again, fixture_on_host(f, fixture_result(f, MATRIX))));
  return f;
}

static void host_memory_is_counted_and_limited_apart(void **state) {
  fixture *f = begin_round_trip(state);
  f->config.memory_limit = 2L * SHARD;
  f->config.host_memory_limit = 3L * SHARD;
  assert_ok(fixture_load(f));
  assert_int_equal(stats_of(f, HOST).arena_bytes, SHARD);
  assert_rows(f, NULL);
  assert_int_equal(meshc_tensor_memory(meshc_executable_argument(f->executable, 0)), HOST);
  assert_int_equal(meshc_buffer_memory(f->results[1]), HOST);
  assert_int_equal(((int32_t *)meshc_buffer_address(f->results[1]))[1], ROWS * COLUMNS + 1);
  assert_int_equal(stats_of(f, MESHC_MEMORY_DEVICE).peak_bytes, 2 * SHARD);
  assert_int_equal(stats_of(f, HOST).buffer_bytes, 2 * SHARD);
  assert_int_equal(stats_of(f, HOST).free_bytes, 0);
  meshc_buffer *extra;
  assert_error(meshc_buffer_create(f->client, 0, HOST, 1, &extra), MESHC_OUT_OF_MEMORY,
               "of pinned host memory");
  assert_error(meshc_buffer_create(f->client, 0, (meshc_memory)2, 1, &extra), MESHC_INVALID_OPTION,
               "no memory 2");

  assert_ok(meshc_client_release_arenas(f->client, HOST));
  assert_int_equal(stats_of(f, HOST).arena_bytes, 0);
  assert_int_equal(stats_of(f, MESHC_MEMORY_DEVICE).arena_bytes, 2 * SHARD);
  assert_ok(fixture_run(f));
  assert_int_equal(stats_of(f, HOST).arena_bytes, SHARD);
  meshc_executable_destroy(f->executable);
  f->executable = NULL;
  assert_int_equal(stats_of(f, HOST).arena_bytes, 0);

  f->program->host_arena_bytes = 2L * SHARD;
  assert_error(fixture_load(f), MESHC_OUT_OF_MEMORY,
               "while taking the arena in pinned host memory");
  f->program->host_arena_bytes = UINT64_C(1) << 50;
  assert_error(fixture_load(f), MESHC_OUT_OF_MEMORY, "but this machine has");
}

static void a_buffer_in_the_wrong_memory_is_refused(void **state) {
  fixture *f = begin_round_trip(state);
  assert_ok(fixture_load(f));
  for (int d = 0; d < DEVICES; d++)
    assert_ok(meshc_buffer_create(f->client, d, MESHC_MEMORY_DEVICE, SHARD, &f->arguments[d]));
  assert_error(
      fixture_run(f), MESHC_INVALID_OPTION,
      "arg0 (s32[12,64]) belongs in pinned host memory, but its buffer is in device memory");
}

static void buffers_are_copied_between_any_memories(void **state) {
  fixture *f = begin_round_trip(state);
  assert_ok(fixture_load(f));
  static const struct {
    int device;
    meshc_memory memory;
  } stops[] = {{0, HOST}, {1, MESHC_MEMORY_DEVICE}, {0, MESHC_MEMORY_DEVICE}, {1, HOST}, {0, HOST}};
  char sent[] = "there and back", received[sizeof sent];
  meshc_buffer **buffer = f->arguments;
  for (int i = 0; i < COUNT_OF(stops); i++) {
    assert_ok(
        meshc_buffer_create(f->client, stops[i].device, stops[i].memory, sizeof sent, &buffer[i]));
    assert_ok(i ? meshc_buffer_copy(buffer[i - 1], buffer[i], NULL)
                : meshc_buffer_write(*buffer, 0, sent, sizeof sent));
  }
  assert_ok(meshc_buffer_read(buffer[COUNT_OF(stops) - 1], 0, received, sizeof received));
  assert_string_equal(received, sent);
}

static void files_and_random_values_reach_host_memory(void **state) {
  fixture *f = fixture_begin(state, DEVICES);
  fixture_on_host(f, fixture_argument(f, MATRIX));
  fixture_result(f, MATRIX);
  f->program->results[0]->is_aliased = true;
  assert_ok(fixture_load(f));
  assert_ok(meshc_arguments_randomize(f->executable, 1, f->arguments));
  const meshc_buffer *donated = f->arguments[1];
  assert_ok(fixture_run(f));
  assert_ptr_equal(f->results[1], donated);
  char path[] = "/tmp/meshc-transfers-XXXXXX";
  close(mkstemp(path));
  assert_ok(meshc_results_save(f->executable, f->results, path));
  assert_ok(meshc_arguments_load(f->executable, (const char *[]){path}, 1, "", f->arguments));
  unlink(path);
  assert_int_equal(meshc_buffer_memory(f->arguments[1]), HOST);
  assert_memory_equal(meshc_buffer_address(f->arguments[1]), meshc_buffer_address(donated), SHARD);
}

/* Reads row 3 * outer + inner, and writes row 4 + outer - 2 * inner. */
static fixture *begin_nested_loops(void **state, Mexe__Transfer **fetch, Mexe__Transfer **store) {
  fixture *f = fixture_begin(state, DEVICES);
  Mexe__Slice *row = fixture_temporary(f, MESHC_MEMORY_DEVICE, ROW);
  *fetch = fixture_await(f, fixture_fetch(f, fixture_on_host(f, fixture_argument(f, MATRIX)), row));
  *store = fixture_await(f, fixture_store(f, row, fixture_on_host(f, fixture_result(f, MATRIX))));
  fixture_stride(f, fixture_stride(f, *fetch, 3L * ROW), ROW);
  fixture_stride(f, fixture_stride(f, *store, ROW), -2L * ROW)->host->offset = 4L * ROW;
  fixture_loop(f, 4, 3);
  fixture_loop(f, 1, 2);
  return f;
}

static void strides_move_a_transfer_with_each_loop(void **state) {
  Mexe__Transfer *fetch, *store;
  assert_rows(begin_nested_loops(state, &fetch, &store), (int[]){2, 5, 1, 4, 0, 3});
}

static void strides_stay_in_bounds_on_every_trip(void **state) {
  Mexe__Transfer *fetch, *store;
  fixture *f = begin_nested_loops(state, &fetch, &store);
  fetch->host->offset = 1;
  assert_error(fixture_load(f), MESHC_INVALID_INPUT, "take a transfer out of its base");
  fetch->host->offset = 0;
  store->host->offset--;
  assert_error(fixture_load(f), MESHC_INVALID_INPUT, "3 trips with a stride of -512");
  store->host_strides[1] = INT64_MIN;
  assert_error(fixture_load(f), MESHC_INVALID_INPUT, "take a transfer out of its base");
  store->host_strides[1] = 0;
  for (fetch->n_host_strides = 1; fetch->n_host_strides <= 3; fetch->n_host_strides += 2) {
    memset(fetch->host_strides, 0, 3 * sizeof *fetch->host_strides);
    assert_error(fixture_load(f), MESHC_INVALID_INPUT, "invalid strides");
  }
  fetch->n_host_strides = 0;
  assert_ok(fixture_load(f));
  Mexe__Loop *outer = f->program->commands[0]->loop;
  outer->counted = false;
  outer->predicate = fetch->device;
  assert_error(fixture_load(f), MESHC_INVALID_INPUT, "invalid strides");
}

static void only_a_transfers_host_side_is_in_host_memory(void **state) {
  fixture *f = begin_round_trip(state);
  Mexe__Transfer *first = f->program->commands[0]->transfer;
  fixture_copy(f, first->host, first->device);
  assert_error(fixture_load(f), MESHC_INVALID_INPUT, "must be in device memory is in pinned host");
  f->program->n_commands--;
  f->program->arguments[0]->is_on_host = false;
  assert_error(fixture_load(f), MESHC_INVALID_INPUT, "must be in pinned host memory is in device");
  f->program->results[0]->is_aliased = true;
  assert_error(fixture_load(f), MESHC_INVALID_INPUT, "invalid alias");
  f = begin_round_trip(state);
  f->program->commands[0]->transfer->host->bytes--;
  assert_error(fixture_load(f), MESHC_INVALID_INPUT, "invalid size of a transfer");
}

static void each_transfer_has_one_wait_in_its_own_list(void **state) {
  fixture *f = begin_round_trip(state);
  Mexe__Command **commands = f->program->commands;
  fixture_await(f, commands[0]->transfer);
  assert_error(fixture_load(f), MESHC_INVALID_INPUT, "invalid wait for a transfer");
  f->program->n_commands -= 2;
  assert_error(fixture_load(f), MESHC_INVALID_INPUT, "nothing waits for transfer 3");
  f->program->n_commands++;
  commands[6]->transfer->id = commands[7]->transfer_wait->transfer = 0;
  assert_error(fixture_load(f), MESHC_INVALID_INPUT, "invalid number of a transfer");
  commands[6]->transfer->id = commands[7]->transfer_wait->transfer = 3;
  fixture_loop(f, 1, 1);
  assert_error(fixture_load(f), MESHC_INVALID_INPUT, "invalid wait for a transfer");
}

int main(void) {
  const struct CMUnitTest tests[] = {
      FIXTURE_TEST(host_memory_is_counted_and_limited_apart),
      FIXTURE_TEST(a_buffer_in_the_wrong_memory_is_refused),
      FIXTURE_TEST(buffers_are_copied_between_any_memories),
      FIXTURE_TEST(files_and_random_values_reach_host_memory),
      FIXTURE_TEST(strides_move_a_transfer_with_each_loop),
      FIXTURE_TEST(strides_stay_in_bounds_on_every_trip),
      FIXTURE_TEST(only_a_transfers_host_side_is_in_host_memory),
      FIXTURE_TEST(each_transfer_has_one_wait_in_its_own_list),
  };
  return cmocka_run_group_tests(tests, NULL, NULL);
}
