/* Time that only moves forward. */
#pragma once

#include <time.h>

static inline double clock_seconds(void) {
  struct timespec time;
  clock_gettime(CLOCK_MONOTONIC, &time);
  return (double)time.tv_sec + (double)time.tv_nsec * 1e-9;
}

/* A moment or a duration. Anything longer than decades is as good as those. */
static inline struct timespec clock_timespec(double seconds) {
  if (seconds > 2e9) seconds = 2e9;
  time_t whole = (time_t)seconds;
  return (struct timespec){whole, (long)((seconds - (double)whole) * 1e9)};
}

static inline void clock_sleep(double seconds) {
  struct timespec duration = clock_timespec(seconds);
  nanosleep(&duration, NULL);
}
