/* Elementwise ops, in all types. */
#include "base/integers.h"
#include "tests/random/generator.h"

static hlo_instr *binary(generator *g, hlo_instr *x) {
  static const hlo_op ops[] = {HLO_ADD, HLO_ADD, HLO_SUBTRACT, HLO_MULTIPLY, HLO_XOR};
  hlo_op op = DRAW_FROM(g, ops);
  return hlo_build_binary(&g->b, op, x, draw_value_with(g, dims_of(x)));
}

static hlo_instr *choose(generator *g, hlo_instr *x) {
  hlo_instr *other = draw_value_with(g, dims_of(x)),
            *is_less = hlo_build_compare(&g->b, HLO_LT, x, other);
  return hlo_build_select(&g->b, is_less, other, hlo_build_with_number(&g->b, HLO_ADD, x, 3));
}

static hlo_instr *random_bits(generator *g, hlo_instr *x) {
  hlo_builder *b = &g->b;
  hlo_instr *state = hlo_build_bitcast(b, draw_value_with(g, HLO_INTS(2, 2)), DTYPE_U64);
  static const dtype types[] = {DTYPE_U8, DTYPE_U16, DTYPE_U32, DTYPE_U64};
  const hlo_shape *shapes[] = {state->shape, hlo_builder_shape(b, types[draw(g, 4)], dims_of(x))};
  hlo_instr *both =
      hlo_build(b, HLO_RNG_BIT_GENERATOR, hlo_tuple_shape(&b->module->shapes, shapes, 2), &state, 1,
                &(hlo_attrs){.random.algorithm = draw(g, 3)});
  return hlo_build_binary(b, HLO_XOR, x,
                          hlo_build_convert(b, hlo_build_tuple_element(b, both, 1), DTYPE_S32));
}

static bool takes_and_gives(hlo_op op, dtype type) {
  bool is_special = op == HLO_CONVERT || op == HLO_BITCAST || op == HLO_REDUCE_PRECISION ||
                    op == HLO_COMPARE || op == HLO_SELECT || op == HLO_IS_FINITE ||
                    op == HLO_COMPLEX || op == HLO_STOCHASTIC_CONVERT;
  return hlo_op_is(op, HLO_ELEMENTWISE) && !is_special &&
         dtype_is(type, hlo_ops[op].operand_classes);
}

/* Any op on any type. Those that may differ in the last place run in f64 and lose that place. */
static hlo_instr *any_op(generator *g, hlo_instr *x) {
  hlo_builder *b = &g->b;
  dtype type;
  hlo_op op;
  do {
    type = dtype_from_number(draw(g, DTYPE_LIMIT));
    op = (hlo_op)draw(g, HLO_NUM_OPS);
  } while (dtype_is(type, DTYPE_COMPLEX) || !takes_and_gives(op, type));
  bool is_float = dtype_is(type, DTYPE_FLOAT), is_inexact = is_float && hlo_op_is(op, HLO_COSTLY);
  if (is_inexact) type = DTYPE_F64;
  hlo_instr *operands[3];
  for (int i = 0; i < hlo_ops[op].num_operands; i++) {
    operands[i] = i ? draw_value_with(g, dims_of(x)) : x;
    if (is_float) operands[i] = hlo_build_with_number(b, HLO_REMAINDER, operands[i], 13);
    operands[i] = hlo_build_convert(b, operands[i], type);
  }
  hlo_instr *y = hlo_build(b, op, NULL, operands, hlo_ops[op].num_operands, NULL);
  if (is_inexact)
    y = hlo_build_convert(b, hlo_build_with_number(b, HLO_MULTIPLY, y, 100), DTYPE_F32);
  return hlo_build_binary(b, HLO_ADD, x, hlo_build_convert(b, y, DTYPE_S32));
}

/* The operands stay off the axes, where the poles and branch cuts are. */
static hlo_instr *complex_op(generator *g, hlo_instr *x) {
  hlo_op op;
  do op = (hlo_op)draw(g, HLO_NUM_OPS);
  while (!takes_and_gives(op, DTYPE_C128));
  hlo_instr *operands[3];
  for (int i = 0; i < hlo_ops[op].num_operands; i++) {
    operands[i] = generate_small(g, i ? draw_value_with(g, dims_of(x)) : x, DTYPE_C128);
    operands[i] =
        HLO_FORMULA(&g->b, "z: complex(real(z) / 4 - 0.8125, imag(z) / 4 - 0.875)", operands[i]);
  }
  return generate_rounded(g, hlo_build(&g->b, op, NULL, operands, hlo_ops[op].num_operands, NULL));
}

static hlo_instr *map_scalars(generator *g, hlo_instr *x) {
  hlo_instr *p[2], *operands[] = {x, draw_value_with(g, dims_of(x))};
  hlo_builder inner = generate_on_scalars(g, DTYPE_S32, 2, p);
  inner.computation->root = hlo_build_formula(&inner, "x y: x < y ? 3 * x : x - y", p);
  return hlo_build(&g->b, HLO_MAP, NULL, operands, 2, &(hlo_attrs){inner.computation});
}

hlo_instr *draw_elementwise(generator *g, hlo_instr *x) {
  static draw_op_fn *const ops[] = {binary, binary, choose,     random_bits,
                                    any_op, any_op, complex_op, map_scalars};
  return DRAW_FROM(g, ops)(g, x);
}
