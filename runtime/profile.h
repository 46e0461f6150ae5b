/* Profiles: recording when each command ran. */
#pragma once

#include "runtime/executable.h"

/* One command on one device. Hosts send these to each other as they are. */
typedef struct {
  uint32_t step, lane;
  double start, seconds; /* The first counts from the profile's creation. */
} profile_span;

typedef struct {
  double count, seconds;
} profile_total;

typedef struct {
  /* Each command under way takes two slots, for its start and its end. */
  int num_marks;
  const Mexe__Command *commands[BACKEND_TIME_SLOTS / 2];
  double times[BACKEND_TIME_SLOTS];

  profile_span *spans;
  uint64_t num_spans, num_dropped;
  profile_total *totals; /* By step. */
  uint64_t num_runs;
} profile_device;

struct meshc_profile {
  const meshc_executable *exe;
  arena arena;
  double origin;
  uint64_t most_spans; /* On each device. */
  profile_device *devices;
  int *cost_of_step;
  VEC(meshc_cost) costs;
  const meshc_cost **ranked;
  uint64_t ranked_runs; /* How many had been recorded when the costs were worked out. */
  int num_ranked;
};

/* Loops, branches and waits are left out: their time is that of other commands. */
bool profile_records(const Mexe__Command *command);

/* Call it before the command and after. */
meshc_error *profile_mark(const device_run *run, const Mexe__Command *command);

/* Takes in what is still marked, or drops it if there is an `error`, which it passes on. */
meshc_error *profile_end_run(const device_run *run, meshc_error *error);
