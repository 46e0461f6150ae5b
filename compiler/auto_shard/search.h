/* Fills a pool with the shardings that are best by their forecasts. */
#pragma once

#include "compiler/auto_shard/candidates.h"

typedef struct {
  /* On a device's peak. With `leaves_reserve` it is the device's memory. May be INFINITY. */
  double limit;
  bool leaves_reserve;
  double host_limit;
  double margin;  /* Bytes by which real plans have been seen to outgrow their forecasts. */
  double slowest; /* If not 0: the least memory is wanted, within so many seconds. */
} search_goal;

/* Lower is better. */
double goal_score(const search_goal *goal, const candidate_pool *pool, const candidate *c);

/* With the moves that the limit calls for. */
double goal_seconds(const search_goal *goal, const candidate_pool *pool, const candidate *c);

/* The bytes by which the forecast misses the goal's limits, if positive. */
double goal_shortage(const search_goal *goal, const candidate *c);

/* Descends from several starts, and marks where it ends. The work is bounded by a count. */
void search_run(candidate_pool *pool, const search_goal *goal);

/* Those that differ from `c` in how one axis splits one bundle, or in the axes' order, as far as
 * the work that is left allows. */
candidate_vec search_neighbours(candidate_pool *pool, const candidate *c);
