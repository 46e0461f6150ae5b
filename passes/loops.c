/* Invariants and trip counts, and the pass that sinks broadcasts into loops. */
#include "passes/loops.h"

#include "base/integers.h"
#include "hlo/query.h"
#include "hlo/rewrite.h"
#include "passes/passes.h"

/* Which element of the loop's state `instr` is, or -1. */
static int state_index(const hlo_instr *instr) {
  bool is_state = instr->op == HLO_TUPLE_ELEMENT && instr->operands[0]->op == HLO_PARAMETER;
  return is_state ? (int)instr->attr.index : -1;
}

static hlo_instr **initial_values(const hlo_instr *loop) { return loop->operands[0]->operands; }
static hlo_instr **next_values(const hlo_instr *loop) { return loop->attr.callee->root->operands; }

bool loop_is_invariant(const hlo_instr *loop, int index) {
  return state_index(next_values(loop)[index]) == index;
}

/* Small enough that sums and differences of these cannot overflow. */
static bool is_modest_constant(const hlo_instr *instr, int64_t *value) {
  scalar number;
  if (!dtype_is(instr->shape->type, DTYPE_INTEGER) || !hlo_is_splat(instr, &number)) return false;
  *value = number.i;
  return number.i < INT64_MAX / 4 &&
         number.i > (dtype_is(instr->shape->type, DTYPE_SIGNED) ? INT64_MIN / 4 : -1);
}

void loop_count_trips(hlo_instr *loop) {
  const hlo_instr *test = loop->attr.condition->root;
  if (test->op != HLO_COMPARE) return;
  int counter = state_index(test->operands[0]);
  int64_t direction = test->attr.compare.direction, start, end, step;
  if (counter < 0 || (direction != HLO_LT && direction != HLO_LE)) return;
  const hlo_instr *next = next_values(loop)[counter];
  if (next->op != HLO_ADD || state_index(next->operands[0]) != counter ||
      !is_modest_constant(next->operands[1], &step) || step <= 0 ||
      !is_modest_constant(test->operands[1], &end) ||
      !is_modest_constant(initial_values(loop)[counter], &start))
    return;
  int64_t trips = ceil_div(max64(0, end + (direction == HLO_LE) - start), step);
  int64_t last = start + trips * step;
  if (last > 0 && (uint64_t)last > scalar_highest(next->shape->type).u) return; /* It wraps. */
  loop->attr.loop.counted = true;
  loop->attr.loop.trip_count = trips;
}

static bool is_worth_sinking(const hlo_instr *value) {
  return value->op == HLO_BROADCAST || value->op == HLO_IOTA ||
         (value->op == HLO_CONSTANT && value->shape->count == 1);
}

/* Turns each tuple element that reads a sunk value into that value's own op. `sunk` is by index.
 * Returns, by index, what the loop is to carry on with. */
static hlo_instr **remake_values(hlo_module *module, hlo_computation *part, hlo_instr *const *sunk,
                                 const hlo_shape *state, arena *scratch) {
  hlo_instr **carried = ARENA_ARRAY(scratch, hlo_instr *, state->num_elements);
  hlo_instr *parameter = part->parameters.at[0];
  parameter->shape = state;
  HLO_FOR_EACH(instr, part) {
    int index = state_index(instr);
    if (index < 0 || !sunk[index]) continue;
    hlo_builder b = {module, part, instr, instr->origin};
    instr->operands[0] = carried[index] = hlo_build_tuple_element(&b, parameter, index);
    instr->op = sunk[index]->op;
    instr->attr = sunk[index]->attr;
    instr->num_operands = sunk[index]->num_operands;
  }
  return carried;
}

/* A sunk broadcast's place in the state goes to its operand; that of a value without one, to a
 * scalar that nothing reads. */
static void sink_into(hlo_builder *b, hlo_instr *loop, hlo_instr *const *sunk, arena *scratch) {
  int count = loop->shape->num_elements;
  hlo_instr **initial = ARENA_COPY(scratch, hlo_instr *, initial_values(loop), count);
  for (int i = 0; i < count; i++)
    if (sunk[i])
      initial[i] =
          sunk[i]->num_operands ? sunk[i]->operands[0] : hlo_build_number(b, DTYPE_PRED, 0);
  loop->operands[0] = hlo_build_tuple(b, initial, count);
  loop->shape = loop->attr.callee->root->shape = loop->operands[0]->shape;
  remake_values(b->module, loop->attr.condition, sunk, loop->shape, scratch);
  hlo_instr **carried = remake_values(b->module, loop->attr.callee, sunk, loop->shape, scratch);
  for (int i = 0; i < count; i++)
    if (sunk[i]) next_values(loop)[i] = carried[i];
}

static void sink_in_sequence(hlo_module *module, hlo_computation *sequence, arena *scratch) {
  hlo_instr **same_as = ARENA_ARRAY(scratch, hlo_instr *, sequence->id_limit);
  HLO_FOR_EACH(instr, sequence) {
    for (int i = 0; i < instr->num_operands; i++)
      if (same_as[instr->operands[i]->id]) instr->operands[i] = same_as[instr->operands[i]->id];
    const hlo_instr *loop = instr->op == HLO_TUPLE_ELEMENT ? instr->operands[0] : NULL;
    if (loop && loop->op == HLO_WHILE && loop_is_invariant(loop, (int)instr->attr.index))
      same_as[instr->id] = initial_values(loop)[instr->attr.index];
  }
  if (same_as[sequence->root->id]) sequence->root = same_as[sequence->root->id];
  hlo_remove_dead(sequence, scratch);
  HLO_FOR_EACH(loop, sequence) {
    if (loop->op != HLO_WHILE) continue;
    hlo_instr **sunk = ARENA_ARRAY(scratch, hlo_instr *, loop->shape->num_elements);
    for (int i = 0; i < loop->shape->num_elements; i++)
      if (loop_is_invariant(loop, i) && is_worth_sinking(initial_values(loop)[i]))
        sunk[i] = initial_values(loop)[i];
    sink_into(&(hlo_builder){module, sequence, loop, loop->origin}, loop, sunk, scratch);
  }
  hlo_remove_dead(sequence, scratch);
}

meshc_error *passes_sink(hlo_module *module, arena *scratch) {
  hlo_computation_vec sequences = hlo_module_sequences(module, scratch);
  while (sequences.count) sink_in_sequence(module, VEC_POP(&sequences), scratch); /* Outer first. */
  return NULL;
}
