/* Seeded random programs, with random meshes, shardings and donations. Their values are s32, whose
 * sums wrap and do not depend on their order, so any difference from the evaluator is a fault. */
#pragma once

#include "hlo/builder.h"

/* HLO text, in `a`. */
const char *generate_program(arena *a, uint64_t seed);

/* The rest is what generator.c and generator_ops.c share. */

enum { MAX_ELEMENTS = 6000, MAX_GENERATED_RANK = 4 };

typedef struct {
  hlo_builder b;
  uint64_t *random;
  hlo_instr_vec values; /* Those of the computation being built. */
  int loop_depth;
} generator;

/* From 0 to `limit` - 1. */
int64_t draw(generator *g, int64_t limit);
int64_t draw_size(generator *g);
hlo_dims draw_permutation(generator *g, int count);

/* An old value with these dimensions, or a new one. */
hlo_instr *draw_value_with(generator *g, hlo_ints dims);

/* Builds some op on `x`. NULL if the one drawn does not suit it. */
hlo_instr *draw_op(generator *g, hlo_instr *x);
