/* The pool of workers runs every task exactly once, however devices and cores compare. */

#include "runtime/workers.h"
#include "tests/runtime/fixture.h"

enum { JOBS = 2000, MAX_TASKS = 9, MAX_DEVICES = 8 };

typedef struct {
  workers *pool;
  int runs[MAX_DEVICES][MAX_TASKS]; /* Not atomic: a job's end must publish its writes. */
} tally;

static void count_run(const void *runs, uint32_t task, int worker) {
  (void)worker;
  ((int *)runs)[task]++;
}

static meshc_error *share_jobs(void *context, int device) {
  tally *t = context;
  int *runs = t->runs[device];
  for (int job = 0; job < JOBS; job++) {
    int count = job % MAX_TASKS;
    memset(runs, 0, sizeof t->runs[device]);
    workers_share(t->pool, device, count_run, runs, count);
    for (int task = 0; task < MAX_TASKS; task++)
      if (runs[task] != (task < count))
        return error_new(MESHC_INTERNAL, "task %d of %d ran %d times", task, count, runs[task]);
  }
  return NULL;
}

static void every_task_runs_once(void **state) {
  (void)state;
  for (int cores = 0; cores <= 4; cores++) {
    tally t;
    assert_ok(workers_create(MAX_DEVICES, cores, &t.pool));
    for (int devices = MAX_DEVICES; devices > 0; devices--)
      assert_ok(workers_drive(t.pool, devices, share_jobs, &t));
    workers_destroy(t.pool);
  }
}

static meshc_error *fail_on_odd_devices(void *context, int device) {
  (void)context;
  return device % 2 ? error_new(MESHC_INTERNAL, "odd") : NULL;
}

static void one_error_comes_back(void **state) {
  (void)state;
  workers *pool;
  assert_ok(workers_create(4, 2, &pool));
  assert_error(workers_drive(pool, 4, fail_on_odd_devices, NULL), MESHC_INTERNAL, "odd");
  assert_ok(workers_drive(pool, 1, fail_on_odd_devices, NULL));
  workers_destroy(pool);
}

int main(void) {
  const struct CMUnitTest tests[] = {
      cmocka_unit_test(every_task_runs_once),
      cmocka_unit_test(one_error_comes_back),
  };
  return cmocka_run_group_tests(tests, NULL, NULL);
}
