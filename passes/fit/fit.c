/* Picks from the search's series of plans. Only a packed plan's size decides. */
#include "passes/fit/fit.h"

#include <math.h>
#include <stdlib.h>

#include "base/integers.h"
#include "passes/fit/move.h"
#include "passes/fit/search.h"
#include "passes/planner.h"
#include "target/cost.h"

enum {
  MAX_OVERLAP_ATTEMPTS = 4,
  QUICK_WORK = 400000, /* So much of the search is done even if it looks hopeless. */
};

/* A later plan must be faster by this share to be worth its moves. */
static const double NOTICEABLE = 0.005;
/* Once plans are slower than the best by this share, no later one is expected to beat it. */
static const double HOPELESS = 0.015;

typedef struct {
  fit_search search;
  int64_t limit;
  fit_stage *best;
  int64_t best_peak;
  double best_seconds;
} fitter;

static int64_t pack(fitter *f, plan *p) {
  plan_pack(p, target_alignment(f->search.target), f->search.round);
  return plan_resident_bytes(p) + p->arena_bytes;
}

static bool can_overlap(const fitter *f, const plan *p) {
  return f->search.kinds >> FIT_OVERLAP & 1 && target_overlaps(f->search.target) &&
         p->duration.exposed > 0;
}

/* Overlaps and packs a draft that fits `limit`. Packing may lose more than before, and then less is
 * overlapped. */
static void finish(fitter *f, const fit_stage *stage, int64_t limit) {
  plan *p = stage->plan, drafted = *p;
  int64_t room = limit - plan_resident_bytes(p);
  for (int attempt = 0; attempt < MAX_OVERLAP_ATTEMPTS && can_overlap(f, p); attempt++) {
    plan_overlap(p, f->search.target, room, stage->home, f->search.round);
    int64_t over = pack(f, p) - limit;
    if (over <= 0 && p->duration.seconds < drafted.duration.seconds) return;
    plan_reorder(p, drafted.steps, f->search.target);
    if (over <= 0) break;
    room -= over << attempt;
  }
  pack(f, p);
}

/* Takes packing to lose nothing, or else `packs`. Leaves the draft as it was. */
static double seconds_within(fitter *f, const fit_stage *stage, int64_t limit, bool packs) {
  plan *p = stage->plan, drafted = *p;
  if (!can_overlap(f, p)) return p->duration.seconds;
  if (packs)
    finish(f, stage, limit);
  else
    plan_overlap(p, f->search.target, limit - plan_resident_bytes(p), f->search.round,
                 f->search.round);
  double seconds = fmin(p->duration.seconds, drafted.duration.seconds);
  plan_reorder(p, drafted.steps, f->search.target);
  return seconds;
}

static void keep(fitter *f, int64_t peak, double seconds) {
  if (f->best) arena_release(f->best->home);
  f->best = f->search.stage;
  f->best->is_kept = true;
  f->best_peak = peak;
  f->best_seconds = seconds;
}

static void return_to_best(fitter *f) {
  if (f->search.stage != f->best) arena_release(f->search.stage->home);
  fit_restore(f->best->snapshot);
}

/* A small plan may be fast enough only with some room to overlap, and gets half of what it gained.
 */
static void find_smallest(fitter *f) {
  double slowest = FIT_SENSIBLE_SLOWDOWN * seconds_within(f, f->search.stage, FIT_NO_LIMIT, false);
  do {
    const fit_stage *stage = f->search.stage;
    plan_duration drafted = stage->plan->duration;
    if (drafted.seconds - (can_overlap(f, stage->plan) ? drafted.exposed : 0) > slowest) break;
    int64_t peak = stage->live_bytes < f->best_peak ? pack(f, stage->plan) : INT64_MAX;
    if (peak >= f->best_peak) continue;
    int64_t roomy = f->best ? peak + (f->best_peak - peak) / 2 : FIT_NO_LIMIT;
    if (drafted.seconds <= slowest || seconds_within(f, stage, peak, false) <= slowest)
      keep(f, peak, 0);
    else if (seconds_within(f, stage, roomy, false) <= slowest)
      keep(f, roomy, 0);
  } while (fit_advance(&f->search));
  return_to_best(f);
  int64_t more = (f->best_peak - plan_resident_bytes(f->best->plan)) / 32 + 1;
  for (f->limit = f->best_peak; seconds_within(f, f->best, f->limit, true) > slowest; more *= 2)
    f->limit = saturating_add(f->limit, more);
}

/* After the first plan that fits, a smaller one may still be faster: it leaves room to overlap, and
 * some values take longer to store than to compute. A program that fits as it is stays as it is. */
static void find_fastest(fitter *f) {
  do {
    const fit_stage *stage = f->search.stage;
    int64_t peak =
        stage->live_bytes <= max64(f->limit, f->best_peak) ? pack(f, stage->plan) : INT64_MAX;
    if (peak > f->limit) {
      if (peak < f->best_peak) keep(f, peak, INFINITY);
      continue;
    }
    double ideal = seconds_within(f, stage, FIT_NO_LIMIT, false);
    if (ideal > f->best_seconds * (1 + HOPELESS) && f->search.work > QUICK_WORK) break;
    if (ideal * (1 + NOTICEABLE) >= f->best_seconds) continue;
    double seconds = seconds_within(f, stage, f->limit, true);
    if (seconds * (1 + NOTICEABLE) < f->best_seconds) keep(f, peak, seconds);
    if (!f->search.is_thrifty && ideal * (1 + NOTICEABLE) >= seconds) break;
  } while (fit_advance(&f->search));
  return_to_best(f);
}

static int compare_records(const void *a, const void *b) {
  const fit_record *x = *(fit_record *const *)a, *y = *(fit_record *const *)b;
  return x->bytes != y->bytes ? compare64(y->bytes, x->bytes) : (x > y) - (x < y);
}

static fit_record_vec fold_records(const fitter *f, arena *home) {
  arena *scratch = f->search.arena;
  VEC(fit_record *) totals = {0};
  map known = {0};
  for (int i = 0; i < f->best->num_records; i++) {
    fit_record *record = &f->search.records.at[i];
    record->cut = 0;
    fit_signature signature = fit_signature_of(record);
    void **slot = map_slot(scratch, &known, &signature, sizeof signature);
    fit_record *total = *slot;
    if (total) {
      total->count++;
      total->bytes = saturating_add(total->bytes, record->bytes);
      total->seconds += record->seconds;
    } else {
      VEC_PUSH(scratch, &totals, *slot = record);
    }
  }
  if (totals.count) qsort((void *)totals.at, totals.count, sizeof(fit_record *), compare_records);
  fit_record_vec folded = {0};
  VEC_FOR_EACH(each, &totals) {
    fit_record *total = *each;
    total->bytes /= total->count;
    total->seconds /= total->count;
    VEC_PUSH(home, &folded, *total);
  }
  return folded;
}

fit_result fit_module(hlo_module *module, const target *t, fit_request request, arena *scratch) {
  fitter f = {fit_start_search(module, t, request.kinds, scratch), request.limit, NULL, INT64_MAX,
              INFINITY};
  int64_t first_peak = pack(&f, f.search.stage->plan);
  fit_take_gains(&f.search);
  if (request.limit == FIT_NO_LIMIT)
    keep(&f, 0, 0);
  else if (request.limit == FIT_SMALLEST)
    find_smallest(&f);
  else
    find_fastest(&f);

  int64_t peak = pack(&f, f.best->plan), arena_bytes = f.best->plan->arena_bytes;
  finish(&f, f.best, max64(f.limit, peak));
  /* Were overlapping to pack better by luck, the smallest peak would not be met as a limit. */
  if (request.limit == FIT_SMALLEST)
    f.best->plan->arena_bytes = max64(f.best->plan->arena_bytes, arena_bytes);
  return (fit_result){f.best->plan, fold_records(&f, module->arena), first_peak};
}
