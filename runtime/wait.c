/* A short wait is polled flat out, since transfers move only then, and a long one leaves the core
 * to others. The roll call comes before the deadline, so that its answers are in by then. */
#include "runtime/wait.h"

#include <math.h>
#include <sched.h>

#include "base/clock.h"
#include "runtime/hosts/watch.h"

#define EAGER_SECONDS 0.1
#define NAP_SECONDS 0.0001
#define ROLL_CALL_SECONDS 2.0

static meshc_error *give_up(meshc_hosts *hosts, double timeout, const char *what,
                            double roll_called_at) {
  if (!hosts)
    return error_new(MESHC_DEVICE_FAILURE, "%s has not finished after %g s", what, timeout);
  return watch_fail(hosts, "%s, and %s has not finished after %g s",
                    watch_find_culprit(hosts, roll_called_at).chars, what, timeout);
}

static meshc_error *keep_testing(meshc_hosts *hosts, double timeout, const char *what,
                                 wait_test_fn *test, void *context) {
  double started = clock_seconds(), roll_called_at = 0;
  double grace = hosts ? fmin(ROLL_CALL_SECONDS, timeout / 2) : 0;
  for (;;) {
    bool is_over = false;
    TRY(test(context, &is_over));
    if (is_over) return NULL;
    if (hosts) TRY(watch_check(hosts));
    double now = clock_seconds();
    if (roll_called_at > 0 && now >= roll_called_at + grace)
      return give_up(hosts, timeout, what, roll_called_at);
    if (roll_called_at == 0 && now >= started + timeout - grace) {
      roll_called_at = now;
      if (hosts) watch_call_roll(hosts);
    }
    if (now < started + EAGER_SECONDS)
      sched_yield();
    else
      clock_sleep(NAP_SECONDS);
  }
}

meshc_error *wait_until(meshc_hosts *hosts, double timeout, const char *what, wait_test_fn *test,
                        void *context) {
  if (hosts) hosts->num_waiting++;
  meshc_error *error = keep_testing(hosts, timeout, what, test, context);
  if (hosts) hosts->num_waiting--;
  return error;
}
