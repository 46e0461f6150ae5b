/* Rounding to whole numbers, and the exact remainder. */
#include <math.h>

#include "codegen/math/parts.h"

ssa math_round_even(builder *b, ssa x) {
  if (b->has_rounding) return OP_CALL(b, "llvm.roundeven", x);
  double all_whole = ldexp(1, mantissa_bits(x));
  ssa magnitude = op_fabs(b, x);
  ssa rounded = op_copysign(b, op_plus(b, op_plus(b, magnitude, all_whole), -all_whole), x);
  return op_select(b, op_real_is(b, magnitude, LLVMRealOLT, all_whole), rounded, x);
}

ssa math_floor(builder *b, ssa x) {
  if (b->has_rounding) return OP_CALL(b, "llvm.floor", x);
  ssa nearest = math_round_even(b, x);
  return op_select(b, op_fcmp(b, LLVMRealOGT, nearest, x), op_plus(b, nearest, -1), nearest);
}

ssa math_ceil(builder *b, ssa x) { return op_negate(b, math_floor(b, op_negate(b, x))); }

ssa math_round_away(builder *b, ssa x) {
  ssa magnitude = op_fabs(b, x), below = math_floor(b, magnitude);
  ssa goes_up = op_real_is(b, op_sub(b, magnitude, below), LLVMRealOGE, 0.5);
  return op_copysign(b, op_select(b, goes_up, op_plus(b, below, 1), below), x);
}

/* Doubles the variable `step` for as long as it stays within `rest`. */
static void raise_step(builder *b, ssa step, ssa rest) {
  region doubling = region_do(b);
  ssa current = variable_get(b, step), doubled = op_times(b, current, 2);
  ssa fits =
      op_and(b, op_fcmp(b, LLVMRealOLE, doubled, rest), op_fcmp(b, LLVMRealOGT, doubled, current));
  variable_set(b, step, op_select(b, fits, doubled, current));
  region_while(b, doubling, op_any(b, fits));
}

/* Long division, one bit at a time. Every subtraction is exact. Both loops go on only while the
 * step changes, so they also end on a processor that takes a denormal divisor for zero. */
ssa math_remainder(builder *b, ssa x, ssa y) {
  ssa is_defined = op_and(b, op_real_is(b, op_fabs(b, x), LLVMRealOLT, INFINITY),
                          op_real_is(b, y, LLVMRealONE, 0));
  int width = width_of(is_defined);
  ssa dividend = op_select(b, is_defined, op_fabs(b, x), real_like(x, 0));
  ssa divisor = op_select(b, is_defined, op_fabs(b, y), real_like(x, 1));
  ssa rest = variable_of(b, op_splat(b, dividend, width));
  ssa step = variable_of(b, op_splat(b, divisor, width));
  raise_step(b, step, dividend);

  region halving = region_do(b);
  ssa before = variable_get(b, rest), current = variable_get(b, step);
  ssa after =
      op_select(b, op_fcmp(b, LLVMRealOLE, current, before), op_sub(b, before, current), before);
  ssa goes_on = op_fcmp(b, LLVMRealOGT, current, divisor);
  variable_set(b, rest, after);
  variable_set(b, step, op_select(b, goes_on, op_times(b, current, 0.5), current));
  region_while(b, halving, op_any(b, goes_on));

  return op_select(b, is_defined, op_copysign(b, variable_get(b, rest), x), real_like(x, NAN));
}
