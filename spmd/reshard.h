/* Moving an array from one sharding to another with slices and collectives. */
#pragma once

#include "hlo/builder.h"

/* How the devices hold an array. Those that differ in the `unreduced` digits hold partial results,
 * which `combiner` makes into the value. */
typedef struct {
  const hlo_sharding *sharding;
  hlo_digit_set unreduced;
  hlo_op combiner;
} spmd_layout;

/* The bytes that each device sends, plus a little for each collective. `shape` is the global one.
 */
double spmd_reshard_cost(const hlo_mesh *mesh, const hlo_shape *shape, spmd_layout from,
                         const hlo_sharding *to);

hlo_instr *spmd_reshard(hlo_builder *b, hlo_instr *shard, const hlo_shape *shape, spmd_layout from,
                        const hlo_sharding *to);

/* This device's position along `digits` times `step`, as a scalar of an integer type that holds
 * every position's. */
hlo_instr *spmd_build_offset(hlo_builder *b, const hlo_digits *digits, int64_t step);

/* Joins the shards of the devices along `digits`. */
hlo_instr *spmd_build_all_gather(hlo_builder *b, hlo_instr *shard, int dim,
                                 const hlo_digits *digits);
