/* Finds how far back to go when a value is computed again. What is not computed must be kept, and
 * keeping it may undo the gain. */
#pragma once

#include "passes/fit/survey.h"

/* Harm and gain are in bytes, summed over the probes. */
typedef struct {
  double seconds, harm;
} fit_price;

typedef struct {
  fit_sequence *sequence;
  const void *context;
  fit_stop_fn *can_keep;
  double (*harm_of_keeping)(const void *context, const hlo_instr *value);
  /* May lower the price, which comes with the time of the value's step. May be NULL. */
  void (*adjust_price)(const void *context, const hlo_instr *value, fit_price *price);
} fit_cone_policy;

typedef struct {
  fit_cone_policy policy;
  hlo_instr *top;
  hlo_instr_vec computed; /* Of the values that could be kept. If `top` is not one, none is. */
  double seconds;
} fit_cone;

/* The cone with the best gain for its time. False if none gains. */
bool fit_grow_cone(fit_survey *s, const fit_cone_policy *policy, hlo_instr *top, double gain,
                   fit_cone *out);

/* Leaves the cone's instructions, and the values that it keeps, in the survey's walker. */
void fit_walk_cone(fit_survey *s, const fit_cone *cone);
