/* The program's graph with its repetition folded away: arrays whose surroundings look alike become
 * one slot, and the ops between them one link. A model of any depth becomes about one layer, on
 * which propagation runs as it would on the whole. */
#pragma once

#include "compiler/auto_shard/groups.h"

/* What one slot stands for. The counts are of the program's arrays. */
typedef struct {
  const hlo_shape *shape;
  spmd_slot unsettled;
  int bundle;
  double runs; /* How often one of them is made. */
  int resident, at_peak, held;
  bool has_one_user, is_stored; /* Fusion cannot keep it out of memory. */
} sketch_array;

typedef struct {
  spmd_graph graph; /* Its scratch is emptied at each settling. */
  spmd_estimator estimator;
  sketch_array *arrays; /* By slot. */
} sketch;

/* It goes in the whole graph's scratch, and takes over that graph's table of slots. */
sketch *sketch_of(spmd_estimator *whole, const shard_groups *groups);

/* Propagates from a sharding for each bundle, which may lie in the scratch, and starts the
 * estimator. */
void sketch_settle(sketch *s, const hlo_sharding *shardings);
