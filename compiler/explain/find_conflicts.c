/* Finds tensors that are sent from one annotation's sharding to another's, at a cost that shows in
 * the step time. A finding's bytes are those sent. */
#include "base/integers.h"
#include "compiler/explain/findings.h"
#include "hlo/query.h"

enum { LEAST_BYTES = 64 << 10 };
static const double LEAST_SHARE_OF_TIME = 0.1;

typedef struct {
  const global_value *value, *user;
  int64_t bytes;
  double seconds;
} conflict;

/* Whether `b` only splits further what `a` splits. */
static bool is_refined_by(const hlo_sharding *a, const hlo_sharding *b) {
  for (int d = 0; d < a->rank; d++)
    if (hlo_digits_common_prefix(&a->dims[d], &b->dims[d]) < a->dims[d].count) return false;
  return true;
}

/* Gathering an operand is how ops are split. A conflict puts an axis on another dimension. */
static bool is_conflict(const hlo_instr *collective, const global_value *value,
                        const global_value *user) {
  if (!value || !user || !value->cause || !user->cause ||
      value->cause->instr->origin == user->cause->instr->origin ||
      !value_is_annotated(value->cause) || !value_is_annotated(user->cause))
    return false;
  if (collective->op == HLO_ALL_TO_ALL || collective->op == HLO_PERMUTE) return true;
  bool is_pointwise =
      user->instr->op == HLO_CONSTRAINT || hlo_op_is(user->instr->op, HLO_ELEMENTWISE);
  return is_pointwise && value->sharding && user->sharding &&
         value->sharding->rank == user->sharding->rank &&
         !is_refined_by(value->sharding, user->sharding) &&
         !is_refined_by(user->sharding, value->sharding);
}

void find_conflicts(explainer *e) {
  VEC(conflict *) conflicts = {0};
  map known = {0};
  for (const explained_step *step = e->steps; step < e->steps + e->plan->num_steps; step++) {
    const hlo_instr *instr = step->step->instr;
    if (!plan_starts_collective(step->step) || !step->is_counted || !instr->origin->resharded_from)
      continue;
    const global_value *value = values_numbered(e->graph, instr->origin->value);
    const global_value *user = values_numbered(e->graph, instr->origin->needed_by);
    if (!is_conflict(instr, value, user)) continue;
    /* Layers repeat their annotations, with the same lines and shardings. */
    const char *key = arena_printf(e->scratch, "%s %s", findings_annotation(e, value->cause),
                                   findings_annotation(e, user->cause));
    void **slot = map_slot(e->scratch, &known, key, strlen(key));
    if (!*slot) {
      *slot = ARENA_COPY(e->scratch, conflict, (&(conflict){value, user}), 1);
      VEC_PUSH(e->scratch, &conflicts, *slot);
    }
    conflict *own = *slot;
    own->bytes = saturating_add(own->bytes,
                                saturating_multiply(hlo_bytes_sent(e->mesh, instr), step->trips));
    own->seconds += step->step->seconds * (double)step->trips;
  }
  VEC_FOR_EACH(each, &conflicts) {
    const conflict *own = *each;
    double share = own->seconds / e->plan->duration.seconds;
    if (own->bytes < LEAST_BYTES || share < LEAST_SHARE_OF_TIME) continue;
    findings_add(e,
                 (finding){"reshard", own->bytes, own->user->instr->origin,
                           "Make the two agree, or drop one of them."},
                 "%s is sent from %s to %s, which takes an estimated %.0f%% of a run.",
                 hlo_shape_string(e->scratch, own->value->shape),
                 findings_annotation(e, own->value->cause),
                 findings_annotation(e, own->user->cause), 100 * share);
  }
}
