/* A local search, in three sizes of step.
 *
 * A tactic is a whole use of an axis: it splits groups that share no matmul, as many as it can, so
 * that each matmul is split once. Starting from the batch gives data parallelism; from the heads or
 * the hidden layer, tensor parallelism; and likewise for the sequence and for experts. A tactic may
 * also spread the state, or all the large arrays that it has left whole, which gives ZeRO. The
 * smaller steps move one group, and one bundle.
 *
 * Each step applies to a run of neighbouring axes. Where the mesh's shape is open, each prime
 * factor is an axis, and the runs that end up alike are the shape. */
#include "compiler/auto_shard/search.h"

#include <float.h>
#include <math.h>

#include "base/integers.h"

enum { MAX_LEADERS = 8, MAX_GROUPS_MOVED = 16, STARTS = 3, MOST_WORK = 2500000 };

static const double noticeable = 0.002;  /* The least share of the score that a step must save. */
static const double large_share = 0.002; /* Of all bundles' bytes. */
static const double price_of_missing = 100;
static const double weight_of_time = 0.02; /* Twice the time is as bad as 1.4% more shortage. */

typedef struct {
  int first, end;
} axis_run;

typedef VEC(axis_run) axis_runs;

typedef struct {
  candidate_pool *pool;
  const search_goal *goal;
  const bundle *bundles;
  int num_bundles;
  double large_bytes;
  VEC(axis_use) tactics;
  int8_t *dims; /* A use that is being put together. */
  candidate *best;
} searcher;

static double limit_for(const search_goal *goal, const candidate *c) {
  return goal->limit - goal->margin - (goal->leaves_reserve ? c->forecast.reserve : 0);
}

double goal_shortage(const search_goal *goal, const candidate *c) {
  return forecast_least_bytes(&c->forecast) - goal->host_limit - limit_for(goal, c);
}

double goal_seconds(const search_goal *goal, const candidate_pool *pool, const candidate *c) {
  return forecast_seconds_within(&c->forecast, pool->forecaster.target, limit_for(goal, c),
                                 goal->host_limit);
}

double goal_score(const search_goal *goal, const candidate_pool *pool, const candidate *c) {
  const forecast *f = &c->forecast;
  double bytes = forecast_least_bytes(f) + 1;
  if (goal->slowest) {
    double slowness = f->seconds / goal->slowest;
    return bytes * (1 + noticeable * slowness + price_of_missing * fmax(0, slowness - 1));
  }
  double seconds = goal_seconds(goal, pool, c);
  double shortage = goal_shortage(goal, c);
  if (shortage <= 0) return seconds;
  /* Whatever fits comes before whatever does not, and among those size counts far above speed. */
  return price_of_missing * (shortage + bytes * noticeable) *
         pow(seconds + DBL_EPSILON, weight_of_time);
}

static int dim_in_group(const bundle *b, int group) {
  for (int d = 0; d < b->shape->rank; d++)
    if (b->groups[d] == group) return d;
  return SPMD_NO_DIM;
}

/* The one that shares out the most work, preferring those that the devices divide. */
static int dim_to_spread(const searcher *s, const bundle *b) {
  int best = SPMD_NO_DIM;
  int64_t best_ways = 0;
  for (int d = 0; d < b->shape->rank; d++) {
    int64_t ways = gcd64(b->shape->dims[d], s->pool->mesh->num_devices);
    if (b->groups[d] == NO_GROUP || ways < best_ways ||
        (ways == best_ways && b->groups[d] > b->groups[best]))
      continue;
    best = d, best_ways = ways;
  }
  return best;
}

static void add_tactic(searcher *s) {
  axis_use use = pool_use(s->pool, s->dims);
  VEC_FOR_EACH(known, &s->tactics)
    if (*known == use) return;
  VEC_PUSH(s->pool->arena, &s->tactics, use);
}

/* As it is, with the state spread, and with all that is large spread. */
static void add_with_spreads(searcher *s) {
  add_tactic(s);
  for (int only_state = 1; only_state >= 0; only_state--) {
    for (int b = 0; b < s->num_bundles; b++) {
      const bundle *own = &s->bundles[b];
      if (s->dims[b] == SPMD_NO_DIM && own->bytes >= s->large_bytes && own->is_state >= only_state)
        s->dims[b] = (int8_t)dim_to_spread(s, own);
    }
    add_tactic(s);
  }
}

/* Marks the groups that it takes. */
static void add_tactics_led_by(searcher *s, int leader, bool *is_covered) {
  const shard_groups *groups = &s->pool->groups;
  bool *is_barred = ARENA_ARRAY(s->pool->arena, bool, groups->num_groups);
  memset(s->dims, SPMD_NO_DIM, s->num_bundles);
  for (int i = -1; i < groups->num_groups; i++) {
    int group = i < 0 ? leader : i;
    /* One that is in no matmul shares out too little to be worth its traffic. */
    if (i >= 0 && (is_barred[group] || !groups->rivals[group].count)) continue;
    is_covered[group] = true;
    VEC_FOR_EACH(rival, &groups->rivals[group]) is_barred[*rival] = true;
    for (int b = 0; b < s->num_bundles; b++)
      if (s->dims[b] == SPMD_NO_DIM) s->dims[b] = (int8_t)dim_in_group(&s->bundles[b], group);
  }
  add_with_spreads(s);
}

static void find_tactics(searcher *s) {
  const shard_groups *groups = &s->pool->groups;
  memset(s->dims, SPMD_NO_DIM, s->num_bundles);
  add_tactic(s);
  bool *is_covered = ARENA_ARRAY(s->pool->arena, bool, groups->num_groups);
  for (int group = 0, leaders = 0; group < groups->num_groups && leaders < MAX_LEADERS; group++) {
    if (is_covered[group] || (!groups->rivals[group].count && groups->rivals[0].count)) continue;
    add_tactics_led_by(s, group, is_covered);
    leaders++;
  }
}

static double score(const searcher *s, const candidate *c) {
  return goal_score(s->goal, s->pool, c);
}

static mesh_use with_use(mesh_use use, axis_run run, axis_use own) {
  for (int axis = run.first; axis < run.end; axis++) use.of_axis[axis] = own;
  return use;
}

static void consider(searcher *s, mesh_use use) {
  if (s->pool->work >= s->pool->last_work) return;
  candidate *c = pool_candidate(s->pool, &use);
  if (score(s, c) < score(s, s->best) * (1 - noticeable)) s->best = c;
}

/* The longest runs of axes that are used alike and, with `in_parts`, their starts and ends. */
static axis_runs runs_of(const candidate_pool *pool, const mesh_use *use, bool in_parts) {
  axis_runs runs = {0};
  for (int first = 0, end = 1; first < pool->num_axes; first = end++) {
    while (end < pool->num_axes && use->of_axis[end] == use->of_axis[first]) end++;
    VEC_PUSH(pool->arena, &runs, (axis_run){first, end});
    for (int cut = end - 1; cut > first && in_parts; cut--) {
      VEC_PUSH(pool->arena, &runs, (axis_run){cut, end});
      VEC_PUSH(pool->arena, &runs, (axis_run){first, cut});
    }
  }
  return runs;
}

/* Takes the best of all, since a lesser one could rule it out. */
static void step_by_tactics(searcher *s) {
  mesh_use from = s->best->use;
  axis_runs runs = runs_of(s->pool, &from, true);
  VEC_FOR_EACH(run, &runs) {
    VEC_FOR_EACH(tactic, &s->tactics) consider(s, with_use(from, *run, *tactic));
    for (int axis = 0; axis < s->pool->num_axes; axis++) {
      mesh_use copied = with_use(from, *run, from.of_axis[axis]);
      consider(s, copied);
      if (run->end == run->first + 1)
        consider(s, with_use(copied, (axis_run){axis, axis + 1}, from.of_axis[run->first]));
    }
  }
}

typedef enum { SPLIT_ALL, SPLIT_LARGE, SPLIT_STATE, LEAVE_WHOLE, NUM_GROUP_STEPS } group_step;

static void step_by_group(searcher *s, axis_run run, int group, group_step step) {
  memcpy(s->dims, s->best->use.of_axis[run.first], s->num_bundles);
  for (int b = 0; b < s->num_bundles; b++) {
    const bundle *own = &s->bundles[b];
    int dim = dim_in_group(own, group);
    if (dim == SPMD_NO_DIM || (step == SPLIT_LARGE && own->bytes < s->large_bytes) ||
        (step == SPLIT_STATE && !own->is_state) || (step == LEAVE_WHOLE && s->dims[b] != dim))
      continue;
    s->dims[b] = (int8_t)(step == LEAVE_WHOLE ? SPMD_NO_DIM : dim);
  }
  consider(s, with_use(s->best->use, run, pool_use(s->pool, s->dims)));
}

static void step_by_groups(searcher *s) {
  axis_runs runs = runs_of(s->pool, &s->best->use, false);
  VEC_FOR_EACH(run, &runs)
    for (int group = 0; group < s->pool->groups.num_groups && group < MAX_GROUPS_MOVED; group++)
      for (group_step step = 0; step < NUM_GROUP_STEPS; step++) step_by_group(s, *run, group, step);
}

static mesh_use with_dim(candidate_pool *pool, const mesh_use *use, axis_run run, int b, int dim) {
  int8_t *dims = ARENA_COPY(pool->forecaster.sketch->graph.scratch, int8_t, use->of_axis[run.first],
                            pool->groups.bundles.count);
  dims[b] = (int8_t)dim;
  return with_use(*use, run, pool_use(pool, dims));
}

static bool can_split(const bundle *b, int dim) {
  return dim == SPMD_NO_DIM || b->groups[dim] != NO_GROUP;
}

static mesh_use reversed(mesh_use use) {
  use.is_reversed = !use.is_reversed;
  return use;
}

static void step_by_bundles(searcher *s) {
  consider(s, reversed(s->best->use));
  axis_runs runs = runs_of(s->pool, &s->best->use, false);
  VEC_FOR_EACH(run, &runs)
    for (int b = 0; b < s->num_bundles && s->pool->work < s->pool->last_work; b++)
      for (int dim = SPMD_NO_DIM; dim < s->bundles[b].shape->rank; dim++)
        if (can_split(&s->bundles[b], dim))
          consider(s, with_dim(s->pool, &s->best->use, *run, b, dim));
}

candidate_vec search_neighbours(candidate_pool *pool, const candidate *c) {
  candidate_vec found = {0};
  mesh_use turned = reversed(c->use);
  VEC_PUSH(pool->arena, &found, pool_candidate(pool, &turned));
  for (int axis = 0; axis < pool->num_axes; axis++) {
    for (int b = 0; b < pool->groups.bundles.count && pool->work < pool->last_work; b++) {
      for (int dim = SPMD_NO_DIM; dim < pool->groups.bundles.at[b].shape->rank; dim++) {
        if (!can_split(&pool->groups.bundles.at[b], dim)) continue;
        mesh_use use = with_dim(pool, &c->use, (axis_run){axis, axis + 1}, b, dim);
        VEC_PUSH(pool->arena, &found, pool_candidate(pool, &use));
      }
    }
  }
  return found;
}

/* Goes back to the largest step after any that helps. */
static void descend(searcher *s, int num_steps) {
  static void (*const steps[])(searcher *) = {step_by_tactics, step_by_groups, step_by_bundles};
  for (int i = 0; i < num_steps;) {
    const candidate *before = s->best;
    steps[i](s);
    i = s->best == before ? i + 1 : 0;
  }
  s->best->is_optimum = true;
}

/* Takes the best out of `from`. */
static candidate *take_best(const searcher *s, candidate_vec *from) {
  candidate **best = from->at;
  VEC_FOR_EACH(each, from)
    if (score(s, *each) < score(s, *best)) best = each;
  candidate *taken = *best;
  *best = VEC_POP(from);
  return taken;
}

/* Where there are few enough shardings, forecasts them all. */
static void forecast_all(const searcher *s) {
  candidate_pool *pool = s->pool;
  int64_t count = 2;
  for (int i = 0; i < pool->num_axes * s->num_bundles; i++)
    count = saturating_multiply(count, s->bundles[i % s->num_bundles].shape->rank + 1);
  if (saturating_multiply(count, pool->forecaster.sketch->graph.links.count + 1) > MOST_WORK / 50)
    return;
  for (int64_t number = 0; number < count; number++) {
    mesh_use use = {.is_reversed = number % 2};
    int64_t rest = number / 2;
    for (int axis = 0; axis < pool->num_axes; axis++) {
      for (int b = 0; b < s->num_bundles; b++) {
        int choices = s->bundles[b].shape->rank + 1, dim = (int)(rest % choices) - 1;
        s->dims[b] = (int8_t)(can_split(&s->bundles[b], dim) ? dim : SPMD_NO_DIM);
        rest /= choices;
      }
      use.of_axis[axis] = pool_use(pool, s->dims);
    }
    pool_candidate(pool, &use);
  }
  pool->is_complete = true;
}

void search_run(candidate_pool *pool, const search_goal *goal) {
  searcher s = {pool, goal, pool->groups.bundles.at, pool->groups.bundles.count};
  s.dims = ARENA_ARRAY(pool->arena, int8_t, s.num_bundles);
  for (int b = 0; b < s.num_bundles; b++) s.large_bytes += large_share * s.bundles[b].bytes;
  find_tactics(&s);
  forecast_all(&s);
  candidate_vec starts = {0}, ends = {0};
  VEC_FOR_EACH(tactic, &s.tactics) {
    mesh_use use = with_use((mesh_use){0}, (axis_run){0, pool->num_axes}, *tactic);
    VEC_PUSH(pool->arena, &starts, pool_candidate(pool, &use));
  }
  pool->plain = starts;
  pool->plain.at = ARENA_COPY(pool->arena, candidate *, starts.at, starts.count);
  int64_t last_work = pool->work + MOST_WORK;
  pool->last_work = pool->work + MOST_WORK * 2 / 3;
  for (int i = 0; i < STARTS && starts.count; i++) {
    s.best = take_best(&s, &starts);
    descend(&s, 2);
    VEC_PUSH(pool->arena, &ends, s.best);
  }
  pool->last_work = last_work;
  s.best = take_best(&s, &ends);
  descend(&s, 3);
  pool->last_work = pool->work + MOST_WORK / 3; /* For search_neighbours. */
}
