/* Depth first, on a stack of its own. */
#include "passes/fit/walk.h"

enum { UNSEEN, IS_LEAF, FIRST_OPERAND };

void fit_begin_walk(fit_walker *w) {
  w->walks++;
  w->passed.count = w->leaves.count = 0;
}

static fit_visit *visit_of(fit_walker *w, const hlo_instr *instr) {
  while (w->visits.count <= instr->id) VEC_PUSH(w->scratch, &w->visits, (fit_visit){0});
  fit_visit *visit = &w->visits.at[instr->id];
  if (visit->walk != w->walks) *visit = (fit_visit){w->walks, UNSEEN};
  return visit;
}

static void enter(fit_walker *w, hlo_instr *instr) {
  visit_of(w, instr)->progress = FIRST_OPERAND;
  VEC_PUSH(w->scratch, &w->path, instr);
}

void fit_walk(fit_walker *w, hlo_instr *root, fit_stop_fn *stops, const void *context) {
  if (visit_of(w, root)->progress < FIRST_OPERAND) enter(w, root);
  while (w->path.count) {
    hlo_instr *instr = VEC_LAST(&w->path);
    int next = visit_of(w, instr)->progress++ - FIRST_OPERAND;
    if (next == instr->num_operands) {
      VEC_PUSH(w->scratch, &w->passed, VEC_POP(&w->path));
      continue;
    }
    hlo_instr *operand = instr->operands[next];
    if (visit_of(w, operand)->progress != UNSEEN) continue;
    if (stops(context, operand)) {
      visit_of(w, operand)->progress = IS_LEAF;
      VEC_PUSH(w->scratch, &w->leaves, operand);
    } else {
      enter(w, operand);
    }
  }
}

hlo_instr **fit_copy_of(fit_walker *w, const hlo_instr *instr) { return &visit_of(w, instr)->copy; }

hlo_instr *fit_use_copies(fit_walker *w, hlo_instr *copy) {
  for (int i = 0; i < copy->num_operands; i++) {
    hlo_instr *operand = *fit_copy_of(w, copy->operands[i]);
    if (operand) copy->operands[i] = operand;
  }
  return copy;
}
