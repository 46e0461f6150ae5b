/* Writes one instruction for each op, and a root that returns them all. */
#include "tests/values/op_modules.h"

#include "base/integers.h"
#include "hlo/op.h"

enum { LENGTH = 1024 };

static const dtype all_types[] = {
#define DTYPE(id, ...) DTYPE_##id,
#include "base/dtypes.def"
#undef DTYPE
};

typedef struct {
  text body, shapes, names;
  int count;
  const char *prefix; /* Of the parameters' names, which decides what values they take. */
} writer;

static void add_on(writer *w, dtype type, hlo_op op, const char *operands, const char *attributes) {
  const char *shape = arena_printf(w->body.arena, "%s[%d]", dtype_name(type), LENGTH);
  const char *name = arena_printf(w->body.arena, "%s.%d", hlo_ops[op].name, w->count);
  text_printf(&w->body, "  %s = %s %s(%s)%s\n", name, shape, hlo_ops[op].name, operands,
              attributes);
  text_printf(&w->shapes, "%s%s", w->count ? ", " : "", shape);
  text_printf(&w->names, "%s%s", w->count++ ? ", " : "", name);
}

static void add(writer *w, dtype type, hlo_op op, const char *attributes) {
  text operands = {w->body.arena};
  for (int i = 0; i < hlo_ops[op].num_operands; i++)
    text_printf(&operands, "%s%s%c", i ? ", " : "", w->prefix, 'x' + i);
  add_on(w, type, op, operands.chars, attributes);
}

static void add_comparisons(writer *w, dtype type) {
  static const char *const directions[] = {"EQ", "NE", "LT", "LE", "GT", "GE"};
  for (int i = 0; i < COUNT_OF(directions); i++)
    add(w, DTYPE_PRED, HLO_COMPARE, arena_printf(w->body.arena, ", direction=%s", directions[i]));
  if (dtype_is(type, DTYPE_FLOAT))
    add(w, DTYPE_PRED, HLO_COMPARE, ", direction=LT, type=TOTALORDER");
}

static bool can_bitcast(dtype from, dtype to) {
  unsigned numbers = DTYPE_INTEGER | DTYPE_FLOAT;
  return dtype_is(from, numbers) && dtype_is(to, numbers) && dtype_bits(from) == dtype_bits(to);
}

static void add_op(writer *w, hlo_op op, dtype type) {
  switch (op) {
    case HLO_COMPARE: add_comparisons(w, type); break;
    case HLO_IS_FINITE: add(w, DTYPE_PRED, op, ""); break;
    case HLO_ABS:
    case HLO_REAL:
    case HLO_IMAG: add(w, dtype_part(type), op, ""); break;
    case HLO_COMPLEX:
      if (type == DTYPE_F32 || type == DTYPE_F64) add(w, hlo_complex_of(type), op, "");
      break;
    case HLO_STOCHASTIC_CONVERT: add_on(w, DTYPE_S16, op, "any_x, any_bits", ""); break;
    case HLO_SELECT: add_on(w, type, op, "choice, any_x, any_y", ""); break;
    case HLO_REDUCE_PRECISION:
      add(w, type, op, ", exponent_bits=4, mantissa_bits=3");
      add(w, type, op, ", exponent_bits=8, mantissa_bits=7");
      break;
    case HLO_CONVERT:
    case HLO_BITCAST:
      for (const dtype *to = all_types; to < all_types + COUNT_OF(all_types); to++)
        if (op == HLO_CONVERT || can_bitcast(type, *to)) add(w, *to, op, "");
      break;
    default: add(w, type, op, "");
  }
}

static bool has_one_answer(hlo_op op, dtype type) {
  if (dtype_is(type, DTYPE_COMPLEX))
    return !hlo_op_is(op, HLO_COSTLY) && op != HLO_ABS && op != HLO_SIGN && op != HLO_MULTIPLY &&
           op != HLO_DIVIDE;
  return !dtype_is(type, DTYPE_FLOAT) || !hlo_op_is(op, HLO_COSTLY) || op == HLO_SQRT ||
         op == HLO_REMAINDER;
}

const char *op_module(arena *a, dtype type, bool is_exact) {
  /* C and StableHLO leave much open about the functions of infinite complex numbers. */
  writer w = {{a}, {a}, {a}, .prefix = is_exact || !dtype_is(type, DTYPE_COMPLEX) ? "any_" : ""};
  text_add(&w.body, "HloModule ops\nENTRY main {\n");
  for (int i = 0; i < 3; i++)
    text_printf(&w.body, "  %s%c = %s[%d] parameter(%d)\n", w.prefix, 'x' + i, dtype_name(type),
                LENGTH, i);
  text_printf(&w.body, "  choice = pred[%d] parameter(3)\n", LENGTH);
  if (dtype_is(type, DTYPE_FLOAT))
    text_printf(&w.body, "  any_bits = u%d[%d] parameter(4)\n", dtype_bits(type), LENGTH);
  for (hlo_op op = 0; op < HLO_NUM_OPS; op++)
    if (hlo_op_is(op, HLO_ELEMENTWISE) && dtype_is(type, hlo_ops[op].operand_classes) &&
        has_one_answer(op, type) == is_exact)
      add_op(&w, op, type);
  text_printf(&w.body, "  ROOT all = (%s) tuple(%s)\n}\n", w.shapes.chars, w.names.chars);
  return w.body.chars;
}
