/* Executables on chosen devices, on CPUs or GPUs, in one process or two. */
#include <dirent.h>

#include "base/integers.h"
#include "tests/runtime/fixture.h"

enum { ALL_DEVICES = 6, MESH_SIZE = 4, COLUMNS = 4 };

static double one_more(int64_t index) { return (double)index + 1; }

static int devices_each(void) { return ALL_DEVICES / fixture_num_hosts(); }
static int rank_of(const fixture *f) {
  return f->config.hosts ? meshc_hosts_rank(f->config.hosts) : 0;
}

static fixture *begin(void **state, int mesh_size, const int *chosen) {
  fixture *f = fixture_begin(state, mesh_size);
  f->config.num_devices = devices_each();
  f->chosen = chosen;
  return f;
}

/* Row p is that of the device at position p of the mesh. */
static matrix_spec rows(int64_t columns) {
  static const shard_axis mesh = {1, MESH_SIZE};
  return (matrix_spec){DTYPE_S32, MESH_SIZE, columns, {&mesh, 1}};
}

static fixture *begin_copy(void **state, const int *chosen) {
  fixture *f = begin(state, MESH_SIZE, chosen);
  Mexe__Slice *argument = fixture_argument(f, rows(COLUMNS));
  fixture_copy(f, argument, fixture_result(f, rows(COLUMNS)));
  return f;
}

/* With two hosts, the first has devices 0 to 2. */
static const int choices[][MESH_SIZE] = {{1, 2, 3, 5}, {4, 3, 1, 2}, {5, 0, 3, 2}, {2, 5, 4, 0}};

static void shards_lie_on_the_devices_chosen(void **state) {
  for (int i = 0; i < COUNT_OF(choices); i++) {
    fixture *f = begin_copy(state, choices[i]);
    assert_ok(fixture_load(f));
    fixture_write(f, 0, one_more);
    assert_ok(fixture_run(f));
    const meshc_tensor *result = meshc_executable_result(f->executable, 0);
    int own = 0;
    for (int position = 0; position < MESH_SIZE; position++) {
      if (choices[i][position] / devices_each() != rank_of(f)) continue;
      int32_t first;
      assert_ok(meshc_buffer_read(f->results[own], 0, &first, sizeof first));
      assert_int_equal(first, position * COLUMNS + 1);
      assert_int_equal(meshc_tensor_shard_start(result, own, 0), position);
      assert_int_equal(meshc_buffer_device(f->results[own]), choices[i][position] % devices_each());
      assert_int_equal(meshc_executable_device(f->executable, own),
                       choices[i][position] % devices_each());
      own++;
    }
    assert_int_equal(meshc_executable_num_devices(f->executable), own);
    assert_int_equal(meshc_executable_device(f->executable, own), -1);
  }
}

static void add_collective(fixture *f, Mexe__Collective__Kind kind, shard_axes group,
                           int64_t columns) {
  Mexe__Slice *input = fixture_slice(f, MEXE__SLICE__BASE__ARGUMENT, 0, COLUMNS * sizeof(int32_t));
  fixture_collective(f, kind, group, input, fixture_result(f, rows(columns)));
}

#define ASSERT_RESULT(f, result, ...)                                     \
  assert_memory_equal(fixture_read(f, result), ((double[]){__VA_ARGS__}), \
                      sizeof((double[]){__VA_ARGS__}))

static void collectives_follow_the_mesh_and_not_the_devices(void **state) {
  Mexe__Permutation pairs = MEXE__PERMUTATION__INIT;
  pairs.sources = (uint32_t[]){0, 1, 3};
  pairs.targets = (uint32_t[]){1, 3, 0};
  pairs.n_sources = pairs.n_targets = 3;
  for (int i = 0; i < COUNT_OF(choices); i++) {
    fixture *f = begin(state, MESH_SIZE, choices[i]);
    f->program->permutations = (Mexe__Permutation *[]){&pairs};
    f->program->n_permutations = 1;
    fixture_argument(f, rows(COLUMNS));
    add_collective(f, MEXE__COLLECTIVE__KIND__PERMUTE, WHOLE, 4);
    add_collective(f, MEXE__COLLECTIVE__KIND__ALL_REDUCE, AXES({1, 2}), 4);
    add_collective(f, MEXE__COLLECTIVE__KIND__REDUCE_SCATTER, AXES({1, 4}), 1);
    add_collective(f, MEXE__COLLECTIVE__KIND__ALL_TO_ALL, AXES({1, 4}), 4);
    add_collective(f, MEXE__COLLECTIVE__KIND__ALL_GATHER, AXES({2, 2}), 8);
    assert_ok(fixture_load(f));
    fixture_write(f, 0, one_more);
    for (int step = 0; step < 3; step++) assert_ok(fixture_run(f)); /* GPUs replay the last. */
    ASSERT_RESULT(f, 0, 13, 14, 15, 16, 1, 2, 3, 4, 0, 0, 0, 0, 5, 6, 7, 8);
    ASSERT_RESULT(f, 1, 6, 8, 10, 12, 6, 8, 10, 12, 22, 24, 26, 28, 22, 24, 26, 28);
    ASSERT_RESULT(f, 2, 28, 32, 36, 40);
    ASSERT_RESULT(f, 3, 1, 5, 9, 13, 2, 6, 10, 14, 3, 7, 11, 15, 4, 8, 12, 16);
    ASSERT_RESULT(f, 4, 1, 2, 3, 4, 9, 10, 11, 12, 5, 6, 7, 8, 13, 14, 15, 16, 1, 2, 3, 4, 9, 10,
                  11, 12, 5, 6, 7, 8, 13, 14, 15, 16);
  }
}

static fixture *load_sum(void **state, int mesh_size, const int *chosen) {
  fixture *f = begin(state, mesh_size, chosen);
  matrix_spec spec = {DTYPE_S32, mesh_size, 1, AXES({1, mesh_size})};
  Mexe__Slice *input = fixture_argument(f, spec);
  fixture_collective(f, MEXE__COLLECTIVE__KIND__ALL_REDUCE, spec.split_rows, input,
                     fixture_result(f, spec));
  assert_ok(fixture_load(f));
  return f;
}

/* Each host has a mesh of its own size, and takes its own number of steps. */
static void a_host_that_has_all_the_devices_needs_no_other(void **state) {
  int rank = rank_of(fixture_begin(state, 1)), first = rank * devices_each();
  fixture *f = load_sum(state, 3 - rank, (int[]){first + 2, first, first + 1});
  fixture_write(f, 0, one_more);
  for (int step = 0; step <= rank; step++) assert_ok(fixture_run(f));
  assert_true(fixture_read(f, 0)[0] == (rank ? 3 : 6));
}

static int count_descriptors(void) {
  DIR *folder = opendir("/proc/self/fd");
  int count = 0;
  while (folder && readdir(folder)) count++;
  if (folder) closedir(folder);
  return count;
}

static void loading_again_and_again_leaves_nothing_open(void **state) {
  fixture *f = load_sum(state, MESH_SIZE, choices[1]);
  int before = count_descriptors();
  for (int i = 0; i < 3; i++) assert_ok(fixture_load(f));
  assert_int_equal(count_descriptors(), before);
}

/* Only the last host tries, so none of these may wait for another. */
static void bad_choices_are_refused(void **state) {
  fixture *f = begin_copy(state, choices[0]);
  assert_ok(fixture_load(f));
  if (rank_of(f) == fixture_num_hosts() - 1) {
    f->chosen = (int[]){0, 1, 3, 6};
    assert_error(fixture_load(f), MESHC_INVALID_OPTION, "there is no device 6");
    f->chosen = (int[]){0, -1, 3, 4};
    assert_error(fixture_load(f), MESHC_INVALID_OPTION, "there is no device -1");
    f->chosen = (int[]){0, 1, 4, 4};
    assert_error(fixture_load(f), MESHC_INVALID_OPTION, "device 4 is chosen twice");
    f->chosen = (int[]){0, 1, 2, 3};
    if (rank_of(f)) assert_error(fixture_load(f), MESHC_UNSUPPORTED, "shared equally");
    f->num_chosen = 3;
    assert_error(fixture_load(f), MESHC_INVALID_OPTION, "3 devices are chosen, but the mesh has 4");
    f->num_chosen = 0;
  }
  f->chosen = choices[0];
  assert_ok(fixture_load(f));
}

static void hosts_must_choose_the_same_order(void **state) {
  if (fixture_num_hosts() == 1) skip();
  fixture *f = begin_copy(state, NULL);
  f->chosen = choices[rank_of(f)];
  assert_error(fixture_load(f), MESHC_INVALID_INPUT, "the order of their devices");
}

static void buffers_of_another_order_are_refused(void **state) {
  fixture *f = begin_copy(state, choices[0]);
  assert_ok(fixture_load(f));
  fixture_write(f, 0, one_more);
  meshc_executable *first = f->executable;
  const meshc_tensor *argument = meshc_executable_argument(first, 0);
  f->executable = NULL;
  assert_ok(fixture_load(f));
  assert_true(meshc_tensor_matches(argument, meshc_executable_result(f->executable, 0)));
  f->chosen = (int[]){2, 1, 5, 3};
  assert_ok(fixture_load(f));
  assert_false(meshc_tensor_matches(argument, meshc_executable_result(f->executable, 0)));
  meshc_executable_destroy(first);
  assert_error(fixture_run(f), MESHC_INVALID_OPTION, "but its buffer has 16 on device");
}

static uint64_t arena_on(const fixture *f, int device) {
  meshc_memory_stats stats = MESHC_MEMORY_STATS_INIT;
  assert_ok(meshc_client_memory_stats(f->client, device, MESHC_MEMORY_DEVICE, &stats));
  return stats.arena_bytes;
}

static void arenas_are_on_the_chosen_devices_until_released(void **state) {
  enum { ARENA_BYTES = 1 << 20 };
  fixture *f = begin(state, 1, NULL);
  f->chosen = (int[]){rank_of(f) * devices_each() + 1};
  f->config.memory_limit = ARENA_BYTES * 3 / 2;
  f->program->arena_bytes = ARENA_BYTES;
  matrix_spec spec = {DTYPE_S32, 1, 2};
  Mexe__Slice *argument = fixture_argument(f, spec);
  Mexe__Slice *temporary = fixture_slice(f, MEXE__SLICE__BASE__ARENA, 0, argument->bytes);
  fixture_copy(f, argument, temporary);
  fixture_copy(f, temporary, fixture_result(f, spec));
  assert_ok(fixture_load(f));
  assert_int_equal(arena_on(f, 0), 0);
  assert_int_equal(arena_on(f, 1), ARENA_BYTES);
  fixture_write(f, 0, one_more);
  for (int step = 0; step < 3; step++)
    assert_ok(meshc_executable_launch(f->executable, f->arguments, f->results, NULL, NULL));

  assert_ok(meshc_client_release_arenas(f->client, MESHC_MEMORY_DEVICE));
  assert_int_equal(arena_on(f, 1), 0);
  ASSERT_RESULT(f, 0, 1, 2);
  meshc_buffer *in_the_way;
  assert_ok(meshc_buffer_create(f->client, 1, MESHC_MEMORY_DEVICE, ARENA_BYTES, &in_the_way));
  assert_error(fixture_run(f), MESHC_OUT_OF_MEMORY, "while taking the arena");
  meshc_buffer_destroy(in_the_way);
  assert_ok(fixture_run(f));
  assert_int_equal(arena_on(f, 1), ARENA_BYTES);
  ASSERT_RESULT(f, 0, 1, 2);
}

static void a_client_names_its_devices(void **state) {
  fixture *f = begin_copy(state, choices[0]);
  assert_ok(fixture_load(f));
  bool is_cpu = f->config.platform == MESHC_PLATFORM_CPU;
  const char *name = meshc_client_device_name(f->client, devices_each() - 1);
  assert_true(*name && !strcmp(name, "cpu") == is_cpu);
  assert_null(meshc_client_device_name(f->client, devices_each()));
  assert_null(meshc_client_device_name(f->client, -1));
}

static void hosts_find_their_least_value(void **state) {
  fixture *f = begin_copy(state, choices[0]);
  assert_ok(fixture_load(f));
  for (int least = 0; least < fixture_num_hosts(); least++) {
    uint64_t value = rank_of(f) == least ? 7 : UINT64_MAX;
    assert_ok(meshc_client_find_least(f->client, &value));
    assert_int_equal(value, 7);
  }
}

/* It ruins the hosts, so it comes last. */
static void a_host_that_aborts_ends_the_others_waits(void **state) {
  if (fixture_num_hosts() == 1) skip();
  fixture *f = begin_copy(state, choices[0]);
  meshc_error *error = fixture_load(f); /* The news may come before this has returned. */
  if (rank_of(f) == 1) {
    meshc_error *cause = meshc_error_create(MESHC_IO_FAILURE, "the disk is full");
    meshc_hosts_abort(f->config.hosts, cause);
    meshc_error_free(cause);
  }
  if (!error) error = meshc_client_find_least(f->client, &(uint64_t){0});
  assert_error(error, MESHC_DEVICE_FAILURE, "rank 1 has failed: the disk is full");
}

int main(void) {
  const struct CMUnitTest tests[] = {
      FIXTURE_TEST(shards_lie_on_the_devices_chosen),
      FIXTURE_TEST(collectives_follow_the_mesh_and_not_the_devices),
      FIXTURE_TEST(a_host_that_has_all_the_devices_needs_no_other),
      FIXTURE_TEST(loading_again_and_again_leaves_nothing_open),
      FIXTURE_TEST(bad_choices_are_refused),
      FIXTURE_TEST(hosts_must_choose_the_same_order),
      FIXTURE_TEST(buffers_of_another_order_are_refused),
      FIXTURE_TEST(arenas_are_on_the_chosen_devices_until_released),
      FIXTURE_TEST(a_client_names_its_devices),
      FIXTURE_TEST(hosts_find_their_least_value),
      FIXTURE_TEST(a_host_that_aborts_ends_the_others_waits),
  };
  return cmocka_run_group_tests(tests, fixture_join_hosts, fixture_leave_hosts);
}
