/* What a further copy to or from the host would cost. As in overlapping, each copy claims the time
 * of the kernels near it, and only what finds none left shows in full. */
#pragma once

#include "passes/fit/survey.h"

/* A copy that could run beside the steps from `first` up to `end`. */
typedef struct {
  plan_link link;
  double seconds; /* In one run. */
  int first, end;
  double least_exposed; /* The share of its time that is taken to show in any case. */
} fit_haul;

typedef VEC(fit_haul) fit_haul_vec;

typedef struct {
  bool overlaps;
  double *unclaimed[PLAN_NUM_LINKS]; /* Seconds in one run, by step. */
} fit_links;

/* With the claims of the copies that the plan has. */
fit_links fit_survey_links(const fit_survey *s, bool overlaps);

/* A load for the user at `step`, and a store of what is made there. Either stays within `reach`
 * steps, or as far as overlapping goes. */
fit_haul fit_load_for(const fit_survey *s, const fit_sequence *q, int64_t bytes, int step,
                      int reach);
fit_haul fit_store_from(const fit_survey *s, const fit_sequence *q, int64_t bytes, int step,
                        int reach);

/* A copy in parts by the loop at `step`. */
fit_haul fit_haul_within(const fit_survey *s, plan_link link, int64_t bytes, int step);

/* The seconds that the copies add to a run. */
double fit_price_hauls(const fit_links *links, const fit_haul_vec *hauls);
void fit_claim_hauls(fit_links *links, const fit_haul_vec *hauls);
