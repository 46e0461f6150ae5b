/* Refuses valid programs that later stages cannot take. */
#include "passes/passes.h"

static meshc_error *check_reducer(const hlo_computation *reducer) {
  HLO_FOR_EACH(instr, reducer) {
    bool is_plain = instr->op == HLO_PARAMETER || instr->op == HLO_CONSTANT ||
                    hlo_op_is(instr->op, HLO_ELEMENTWISE);
    if (!(is_plain && instr->shape->rank == 0) &&
        !(instr == reducer->root && instr->op == HLO_TUPLE))
      return hlo_error(MESHC_UNSUPPORTED, instr,
                       "a reducer may hold only elementwise ops on scalars, not this %s",
                       hlo_ops[instr->op].name);
  }
  return NULL;
}

meshc_error *passes_check_reducers(hlo_module *module, arena *scratch) {
  bool *checked = ARENA_ARRAY(scratch, bool, module->computation_id_limit);
  hlo_computation_vec sequences = hlo_module_sequences(module, scratch);
  VEC_FOR_EACH(sequence, &sequences) {
    HLO_FOR_EACH(instr, *sequence) {
      if (instr->op == HLO_CUSTOM_CALL)
        hlo_warn(module, instr, 0,
                 "the custom call \"%s\" is unknown: it is planned as an opaque op that needs no "
                 "memory of its own, and cannot be run",
                 instr->attr.custom.target);
      const hlo_computation *reducer = instr->op == HLO_WHILE ? NULL : instr->attr.callee;
      if (reducer && !checked[reducer->id]) TRY(check_reducer(reducer));
      if (reducer) checked[reducer->id] = true;
    }
  }
  return NULL;
}
