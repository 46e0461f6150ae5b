/* Two processes with two simulated GPUs each. Both run every test, and differ where they ask for
 * their rank. */
#include <ftw.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/wait.h>
#include <unistd.h>

#include "tests/gpusim/programs.h"
#include "tests/runtime/folder_store.h"

enum { MESH_SIZE = 4, OWN_DEVICES = 2, JOIN_SECONDS = 60 };

static int rank;
static meshc_hosts *hosts;

/* Some tests ruin their hosts, so each joins anew. */
static int join(void **state) {
  static int attempt;
  char name[16];
  snprintf(name, sizeof name, "%d", attempt++);
  assert_ok(join_test_hosts(name, JOIN_SECONDS, &hosts));
  return fixture_set_up(state);
}

static int part(void **state) {
  gpu_tear_down(state);
  meshc_hosts_destroy(hosts);
  return 0;
}

static fixture *begin_total(void **state) {
  fixture *f = program_begin_total(state, MESH_SIZE);
  f->config.hosts = hosts;
  take_counts();
  return f;
}

static void check_total(fixture *f, int32_t argument) {
  program_check(f, argument + rank, MESH_SIZE * (argument + 1) + OWN_DEVICES + 1);
}

static void hosts_take_turns_at_the_machines_gpus(void **state) {
  setenv("GPUSIM_DEVICES", "4", true);
  fixture *f = begin_total(state);
  assert_ok(fixture_load(f));
  check_total(f, 1);
}

static void a_launcher_may_show_each_host_only_its_own(void **state) {
  setenv("CUDA_VISIBLE_DEVICES", rank ? "2,5" : "7,3", true);
  fixture *f = begin_total(state);
  assert_ok(fixture_load(f));
  check_total(f, 1);
}

static void hosts_that_would_share_a_gpu_are_told(void **state) {
  setenv("GPUSIM_DEVICES", "3", true);
  assert_error(fixture_load(begin_total(state)), MESHC_INVALID_OPTION,
               "devices 0 and 2 of the mesh are both GPU 0");
}

static void all_capture_again_when_one_hosts_buffers_move(void **state) {
  fixture *f = begin_total(state);
  assert_ok(fixture_load(f));
  for (int step = 0; step < 6; step++) {
    if (step == 3 && rank == 1) {
      meshc_buffer_destroy(f->results[0]);
      f->results[0] = NULL;
    }
    check_total(f, step);
  }
  gpusim_counts counts = take_counts();
  assert_int_equal(counts.captures, 2 * OWN_DEVICES);
  assert_int_equal(counts.graph_launches, 4 * OWN_DEVICES);
}

static void none_replays_if_one_host_avoids_graphs(void **state) {
  fixture *f = begin_total(state);
  f->config.avoid_graphs = rank == 1;
  assert_ok(fixture_load(f));
  for (int step = 0; step < 3; step++) check_total(f, step);
  assert_int_equal(take_counts().captures, 0);
}

static void none_replays_a_step_that_one_host_profiles(void **state) {
  fixture *f = begin_total(state);
  assert_ok(fixture_load(f));
  for (int step = 0; step < 3; step++) check_total(f, step);
  meshc_profile *profile;
  assert_ok(meshc_profile_create(f->executable, &profile));
  take_counts();
  assert_ok(program_launch(f, (meshc_launch_config){.profile = rank ? profile : NULL}));
  assert_int_equal(take_counts().graph_launches, 0);
  meshc_profile_destroy(profile);
}

/* Rank 1 stays out of the step, until the two meet again. */
static void a_lost_connection_is_put_down_to_a_rank(void **state) {
  fixture *f = begin_total(state);
  f->config.avoid_graphs = true;
  assert_ok(fixture_load(f));
  if (rank == 0) {
    program_set_argument(f, 1);
    setenv("GPUSIM_LOSE_PEERS", "1", true);
    meshc_error *error = fixture_run(f);
    assert_non_null(error);
    const char *message = meshc_error_message(error);
    assert_non_null(strstr(message, "a connection was lost"));
    assert_non_null(strstr(message, "all-reduce from model.py:3"));
    assert_error(error, MESHC_DEVICE_FAILURE, "rank 1 has not begun this step");
  }
  meshc_hosts *meeting;
  assert_ok(join_test_hosts("afterwards", JOIN_SECONDS, &meeting));
  meshc_hosts_destroy(meeting);
}

static int remove_entry(const char *path, const struct stat *status, int kind, struct FTW *place) {
  (void)status, (void)kind, (void)place;
  return remove(path);
}

#define HOSTS_TEST(test) cmocka_unit_test_setup_teardown(test, join, part)

int main(void) {
  const struct CMUnitTest tests[] = {
      HOSTS_TEST(hosts_take_turns_at_the_machines_gpus),
      HOSTS_TEST(a_launcher_may_show_each_host_only_its_own),
      HOSTS_TEST(hosts_that_would_share_a_gpu_are_told),
      HOSTS_TEST(all_capture_again_when_one_hosts_buffers_move),
      HOSTS_TEST(none_replays_if_one_host_avoids_graphs),
      HOSTS_TEST(none_replays_a_step_that_one_host_profiles),
      HOSTS_TEST(a_lost_connection_is_put_down_to_a_rank),
  };
  char store[] = "/tmp/meshc-test-XXXXXX";
  pid_t other = mkdtemp(store) ? fork() : -1;
  if (other < 0) return EXIT_FAILURE;
  rank = !other;
  setenv("MESHC_TEST_STORE", store, true);
  setenv("MESHC_TEST_HOSTS", "2", true);
  setenv("MESHC_TEST_RANK", rank ? "1" : "0", true);
  int failures = cmocka_run_group_tests(tests, NULL, NULL), status = 0;
  if (other) {
    waitpid(other, &status, 0);
    nftw(store, remove_entry, 1, FTW_DEPTH | FTW_PHYS);
  }
  return failures || status;
}
