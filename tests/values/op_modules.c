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
} writer;

static void add(writer *w, dtype type, hlo_op op, const char *operands, const char *attributes) {
  const char *shape = arena_printf(w->body.arena, "%s[%d]", dtype_name(type), LENGTH);
  const char *name = arena_printf(w->body.arena, "%s.%d", hlo_ops[op].name, w->count);
  text_printf(&w->body, "  %s = %s %s(%s)%s\n", name, shape, hlo_ops[op].name, operands,
              attributes);
  text_printf(&w->shapes, "%s%s", w->count ? ", " : "", shape);
  text_printf(&w->names, "%s%s", w->count++ ? ", " : "", name);
}

static void add_comparisons(writer *w, dtype type) {
  static const char *const directions[] = {"EQ", "NE", "LT", "LE", "GT", "GE"};
  for (int i = 0; i < COUNT_OF(directions); i++)
    add(w, DTYPE_PRED, HLO_COMPARE, "any_x, any_y",
        arena_printf(w->body.arena, ", direction=%s", directions[i]));
  if (dtype_is(type, DTYPE_FLOAT))
    add(w, DTYPE_PRED, HLO_COMPARE, "any_x, any_y", ", direction=LT, type=TOTALORDER");
}

static void add_op(writer *w, hlo_op op, dtype type) {
  static const char *const operands[] = {NULL, "any_x", "any_x, any_y", "any_x, any_y, any_z"};
  switch (op) {
    case HLO_COMPARE: add_comparisons(w, type); break;
    case HLO_IS_FINITE: add(w, DTYPE_PRED, op, "any_x", ""); break;
    case HLO_COMPLEX: /* Their operands and results differ in type, so they have modules. */
    case HLO_STOCHASTIC_CONVERT: break;
    case HLO_SELECT: add(w, type, op, "choice, any_x, any_y", ""); break;
    case HLO_REDUCE_PRECISION:
      add(w, type, op, "any_x", ", exponent_bits=4, mantissa_bits=3");
      add(w, type, op, "any_x", ", exponent_bits=8, mantissa_bits=7");
      break;
    case HLO_CONVERT:
    case HLO_BITCAST:
      for (const dtype *to = all_types; to < all_types + COUNT_OF(all_types); to++)
        if (dtype_is(*to, DTYPE_COMPLEX))
          continue;
        else if (op == HLO_CONVERT ||
                 (type != DTYPE_PRED && *to != DTYPE_PRED && dtype_bits(*to) == dtype_bits(type)))
          add(w, *to, op, "any_x", "");
      break;
    default: add(w, type, op, operands[hlo_ops[op].num_operands], "");
  }
}

static bool has_one_answer(hlo_op op, dtype type) {
  return !dtype_is(type, DTYPE_FLOAT) || !hlo_op_is(op, HLO_COSTLY) || op == HLO_SQRT ||
         op == HLO_REMAINDER;
}

const char *op_module(arena *a, dtype type, bool is_exact) {
  writer w = {{a}, {a}, {a}};
  text_add(&w.body, "HloModule ops\nENTRY main {\n");
  for (int i = 0; i < 3; i++)
    text_printf(&w.body, "  any_%c = %s[%d] parameter(%d)\n", 'x' + i, dtype_name(type), LENGTH, i);
  text_printf(&w.body, "  choice = pred[%d] parameter(3)\n", LENGTH);
  for (hlo_op op = 0; op < HLO_NUM_OPS; op++)
    if (hlo_op_is(op, HLO_ELEMENTWISE) && dtype_is(type, hlo_ops[op].operand_classes) &&
        has_one_answer(op, type) == is_exact)
      add_op(&w, op, type);
  text_printf(&w.body, "  ROOT all = (%s) tuple(%s)\n}\n", w.shapes.chars, w.names.chars);
  return w.body.chars;
}
