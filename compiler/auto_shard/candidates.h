/* Ways to shard the bundles, each with its forecast. None is forecast twice. */
#pragma once

#include "compiler/auto_shard/forecast.h"

/* What one mesh axis does: for each bundle, the dimension that it splits, or SPMD_NO_DIM. */
typedef const int8_t *axis_use;

/* By axis, leaving out those of size 1. Equal uses have equal addresses. */
typedef struct {
  axis_use of_axis[HLO_MAX_DIGITS];
  intptr_t is_reversed; /* Axes that share a dimension split it from the minor one up. */
} mesh_use;

typedef struct {
  mesh_use use;
  forecast forecast;
  bool is_optimum; /* No one change improves it, by some goal's forecast. */
} candidate;

typedef VEC(candidate *) candidate_vec;

typedef struct {
  arena *arena;
  const hlo_mesh *mesh;
  int num_axes;
  hlo_digits axes[HLO_MAX_DIGITS];
  shard_groups groups;
  forecaster forecaster;
  bool must_divide, keeps_order; /* For the caller to set. */
  map known_uses, known;
  candidate_vec all;
  candidate_vec plain;     /* Those that use all devices alike, as a person first would. */
  bool is_complete;        /* There are no others. */
  int64_t work, last_work; /* In links forecast: so far, and where the search stops. */
} candidate_pool;

/* For a module that is ready for propagation, and must then stay as it is. */
candidate_pool *pool_new(arena *a, hlo_module *module, const target *t);

/* The pool's copy of a use. */
axis_use pool_use(candidate_pool *pool, const int8_t *dims);

/* An axis for which a dimension has no room is left off it, the minor ones first. */
candidate *pool_candidate(candidate_pool *pool, const mesh_use *wanted);

hlo_sharding pool_sharding(const candidate_pool *pool, const candidate *c, int bundle_number);
