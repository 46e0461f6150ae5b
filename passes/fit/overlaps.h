/* The ways to overlap a stage's collectives and copies. More room does not always make the
 * overlapper do better, nor its order pack, so the ways are listed without regard to any limit. A
 * higher limit then picks from all that a lower one could. */
#pragma once

#include "passes/fit/search.h"

enum { FIT_AS_DRAFTED = -1 };

typedef struct {
  int64_t room;       /* What the overlapper is given, or FIT_AS_DRAFTED. */
  int64_t live_bytes; /* As a stage's, and never less than its stage's. */
  double seconds;
} fit_overlap;

typedef VEC(fit_overlap) fit_overlap_vec;

static inline bool fit_has_copies(const fit_stage *stage) {
  const double *busy = stage->plan->duration.busy;
  return busy[PLAN_TO_HOST] + busy[PLAN_TO_DEVICE] > 0;
}

bool fit_can_overlap(const fit_search *search, const fit_stage *stage);

fit_overlap fit_no_overlap(const fit_stage *stage);

/* Fastest first, and last the draft itself. The list lasts for the round. Where there are copies to
 * or from the host, it may leave out ways that take well over `slowest`. */
fit_overlap_vec fit_list_overlaps(const fit_search *search, const fit_stage *stage, double slowest);

/* The packed peak, or FIT_NO_LIMIT if this way takes too much of the host. The plan stays as
 * drafted. */
int64_t fit_peak_with(const fit_search *search, const fit_stage *stage, fit_overlap way);

/* Overlaps and packs the plan for good. */
void fit_finish_with(const fit_search *search, const fit_stage *stage, fit_overlap way);
