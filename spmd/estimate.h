/* What a change to some arrays' shardings would save, over all the ops that it touches. */
#pragma once

#include "spmd/graph.h"
#include "spmd/split.h"

typedef struct {
  spmd_graph *graph;
  const hlo_sharding **shardings;      /* By slot, interned. They stand in for the slots' own. */
  spmd_sharding_vec *copies;           /* By slot, during one estimate. */
  bool *follows_matmul, *feeds_matmul; /* By slot. */
  int *kinds;                          /* By link: equal where the same shardings cost the same. */
  map known_kinds, known_outcomes;
  text key;
} spmd_estimator;

typedef struct {
  spmd_slot *slot;
  const hlo_sharding *sharding; /* Interned. */
} spmd_change;

typedef VEC(spmd_change) spmd_changes; /* Of distinct slots. */

/* How the partitioner would compute one op. */
typedef struct {
  spmd_cost cost;
  const hlo_sharding **needed; /* By array. */
} spmd_outcome;

/* The graph's shardings must be closed. Finishing writes the changes to it. */
spmd_estimator spmd_start_estimating(spmd_graph *graph);
void spmd_finish_estimating(const spmd_estimator *e);

/* Of the link with that index. */
const spmd_outcome *spmd_outcome_of(spmd_estimator *e, int index);

/* In time or in traffic, whichever is less, as a share of the traffic that the ops had before.
 * Traffic that their work could hide counts only with `even_if_hidden`. */
double spmd_saving_of(spmd_estimator *e, const spmd_changes *changes, bool even_if_hidden);

/* Swaps the old shardings into `changes`, so doing it again undoes it. */
void spmd_make_changes(const spmd_estimator *e, const spmd_changes *changes);
