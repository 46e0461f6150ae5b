/* Walks from instructions back to where a predicate stops, and copies what it passed. Beginning a
 * walk takes no time, however large the computation is. */
#pragma once

#include "hlo/ir.h"

typedef bool fit_stop_fn(const void *context, const hlo_instr *instr);

typedef struct {
  int walk, progress;
  hlo_instr *copy;
} fit_visit;

/* Start one as `(fit_walker){scratch}`. */
typedef struct {
  arena *scratch;
  hlo_instr_vec passed; /* Definitions before uses. */
  hlo_instr_vec leaves; /* Where it stopped, each once. */
  hlo_instr_vec path;
  VEC(fit_visit) visits; /* By id. */
  int walks;
} fit_walker;

void fit_begin_walk(fit_walker *w);

/* Adds to the present walk. It passes `root` even if it would stop there, or has. */
void fit_walk(fit_walker *w, hlo_instr *root, fit_stop_fn *stops, const void *context);

/* Where the caller keeps its copy of an instruction: NULL at first in each walk. */
hlo_instr **fit_copy_of(fit_walker *w, const hlo_instr *instr);

/* Replaces those operands of `copy` that have copies, and returns it. */
hlo_instr *fit_use_copies(fit_walker *w, hlo_instr *copy);
