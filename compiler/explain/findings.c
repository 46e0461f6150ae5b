/* Runs the finders and ranks what they find. Those about donation and clipping are here. */
#include "compiler/explain/findings.h"

#include "base/ranking.h"
#include "compiler/explain/donations.h"
#include "compiler/what_if/spec.h"
#include "proto/message.h"

enum { LEAST_BYTES = 64 << 10, LEAST_PART_OF_PEAK = 50 };

void findings_add(explainer *e, finding found, const char *format, ...) {
  Mexe__Report__Finding *own = MESSAGE_APPEND(e->arena, e->report, findings, mexe__report__finding);
  va_list arguments;
  va_start(arguments, format);
  own->message = arena_vprintf(e->arena, format, arguments);
  va_end(arguments);
  own->kind = message_string(found.kind);
  own->bytes = found.bytes;
  own->advice = arena_strdup(e->arena, found.advice);
  own->source_file = message_string(found.origin ? found.origin->source_file : NULL);
  own->source_line = found.origin ? found.origin->source_line : 0;
}

bool findings_matter(const explainer *e, uint64_t bytes) {
  return bytes >= LEAST_BYTES && bytes >= e->report->peak_bytes / LEAST_PART_OF_PEAK;
}

const char *findings_annotation(const explainer *e, const global_value *annotated) {
  const char *spec = spec_string(e->scratch, e->mesh, annotated->instr->origin->annotation);
  const hlo_origin *origin = annotated->instr->origin;
  if (annotated->instr->op == HLO_PARAMETER)
    return arena_printf(e->scratch, "the sharding %s of %s", spec,
                        hlo_argument_name(annotated->instr));
  if (origin->source_file)
    return arena_printf(e->scratch, "the sharding %s at %s:%d", spec, origin->source_file,
                        origin->source_line);
  return arena_printf(e->scratch, "the sharding %s of %s", spec, annotated->instr->name);
}

const char *findings_arguments(const explainer *e, const global_value *largest, int count) {
  const char *name = hlo_argument_name(largest->instr);
  return count > 1 ? arena_printf(e->scratch, "%s and %d more", name, count - 1) : name;
}

typedef struct {
  int count, largest;
  uint64_t bytes;
} argument_tally;

static void tally(argument_tally *t, const donation_chance *chances, int argument) {
  if (!t->count++ || chances[argument].bytes > chances[t->largest].bytes) t->largest = argument;
  t->bytes += chances[argument].bytes;
}

/* The result that a donation was meant for, or -1. */
static int intended_result(const explainer *e, int argument) {
  VEC_FOR_EACH(donation, &e->plan->module->donations)
    if (donation->argument == argument && donation->result != HLO_ANY_RESULT)
      return donation->result;
  return e->graph->arguments.at[argument]->successor;
}

static const char *global_string(const explainer *e, const hlo_global_value *value) {
  return arena_printf(e->scratch, "%s as %s", hlo_shape_string(e->scratch, value->shape),
                      spec_string(e->scratch, e->mesh, value->sharding));
}

static void add_unused_donation(explainer *e, argument_tally unused) {
  const hlo_module *module = e->plan->module;
  int result = intended_result(e, unused.largest);
  const char *reason = result < 0 || e->plan->results.at[result]->space != PLAN_OUTPUT
                           ? "no result that is left has that shape, type and sharding"
                           : arena_printf(e->scratch, "result %d is %s", result,
                                          global_string(e, &module->results.at[result]));
  findings_add(
      e,
      (finding){"unused_donation", unused.bytes,
                .advice =
                    "Return a result of the same shape and type, and give it the "
                    "argument's sharding in out_shardings (JAX) or with mark_sharding (PyTorch)."},
      "The donation of %s cannot be used: it is %s, and %s.",
      findings_arguments(e, e->graph->arguments.at[unused.largest], unused.count),
      global_string(e, &module->arguments.at[unused.largest]), reason);
}

static void find_donations(explainer *e) {
  const donation_chance *chances = donation_chances(e->scratch, e->plan, e->graph);
  argument_tally missed = {0}, unused = {0};
  for (int i = 0; i < e->graph->arguments.count; i++) {
    if (chances[i].is_donated && !chances[i].is_reused) tally(&unused, chances, i);
    if (!chances[i].is_donated && chances[i].result >= 0) tally(&missed, chances, i);
  }
  if (findings_matter(e, missed.bytes))
    findings_add(e,
                 (finding){"not_donated", missed.bytes,
                           .advice = "If the caller has no more use for the old values, list them "
                                     "in donate_argnums. --donate shows the effect."},
                 "%s could be donated: the old and the new version are both held.",
                 findings_arguments(e, e->graph->arguments.at[missed.largest], missed.count));
  if (findings_matter(e, unused.bytes)) add_unused_donation(e, unused);
}

/* Those that a loop fills are whole until it ends, whatever the update does. */
static uint64_t most_gradient_bytes(const explainer *e) {
  int64_t *change = ARENA_ARRAY(e->scratch, int64_t, e->plan->num_steps + 2), live = 0, most = 0;
  for (size_t i = 0; i < e->report->n_buffers; i++) {
    const Mexe__Report__Buffer *buffer = e->report->buffers[i];
    if (buffer->kind != MEXE__REPORT__KIND__GRADIENTS ||
        buffer->space != MEXE__REPORT__SPACE__TEMP || e->views[i].value->marks & MARK_CARRIED)
      continue;
    change[buffer->first_step] += (int64_t)buffer->bytes;
    change[buffer->last_step + 1] -= (int64_t)buffer->bytes;
  }
  for (int step = 0; step < e->plan->num_steps; step++)
    if ((live += change[step]) > most) most = live;
  return most;
}

static void find_clipping(explainer *e) {
  uint64_t bytes = e->graph->global_norm ? most_gradient_bytes(e) : 0;
  if (findings_matter(e, bytes))
    findings_add(e,
                 (finding){"global_norm", bytes, e->graph->global_norm->instr->origin,
                           "Clip or test each tensor by itself, or use the last step's figure, "
                           "so that a weight can be updated as soon as its gradient is known."},
                 "Every update waits for a global norm or test of the gradients, so all of them "
                 "stay alive until the last is known.");
}

void explain_findings(explainer *e) {
  find_replication(e);
  find_padding(e);
  find_conflicts(e);
  find_donations(e);
  find_clipping(e);
  RANK_BY(e->scratch, e->report->findings, e->report->n_findings, bytes);
}
