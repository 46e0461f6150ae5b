/* Reduces and dots, and the computations that they and others apply. */
#include "base/integers.h"
#include "tests/random/generator.h"

hlo_builder generate_on_scalars(generator *g, dtype type, int count, hlo_instr **parameters) {
  hlo_builder inner = hlo_builder_for_new(&g->b, "applied");
  for (int i = 0; i < count; i++)
    parameters[i] = hlo_build_parameter(&inner, hlo_builder_shape(&inner, type, (hlo_ints){0}));
  return inner;
}

hlo_computation *generate_sum_and_maximum(generator *g) {
  hlo_instr *p[4];
  hlo_builder inner = generate_on_scalars(g, DTYPE_S32, 4, p);
  p[0] = hlo_build_binary(&inner, HLO_ADD, p[0], p[2]);
  p[1] = hlo_build_binary(&inner, HLO_MAXIMUM, p[1], p[3]);
  inner.computation->root = hlo_build_tuple(&inner, p, 2);
  return inner.computation;
}

hlo_computation *generate_comparison(generator *g, hlo_direction direction, int count) {
  hlo_instr *p[4];
  hlo_builder inner = generate_on_scalars(g, DTYPE_S32, count, p);
  inner.computation->root = hlo_build_compare(&inner, direction, p[0], p[1]);
  return inner.computation;
}

hlo_computation *generate_replacement(generator *g) {
  hlo_instr *p[2];
  hlo_builder inner = generate_on_scalars(g, DTYPE_S32, 2, p);
  inner.computation->root = p[1];
  return inner.computation;
}

static hlo_instr *reduce(generator *g, hlo_instr *x) {
  hlo_dims order = draw_permutation(g, x->shape->rank);
  order.count = 1 + draw_dim(g, x);
  hlo_instr *operands[] = {x, hlo_build_number(&g->b, DTYPE_S32, draw(g, 2))};
  hlo_computation *reducer = hlo_binary_computation(&g->b, draw_fold(g), DTYPE_S32);
  return hlo_build_reduce(&g->b, operands, 1, hlo_ints_of(&order), reducer);
}

/* The shape of a softmax or a norm. */
static hlo_instr *normalize(generator *g, hlo_instr *x) {
  int dim = draw(g, 3) ? x->shape->rank - 1 : draw_dim(g, x);
  hlo_dims kept = hlo_dims_except(x->shape->rank, HLO_INTS(dim), (hlo_ints){0});
  hlo_instr *total = hlo_build_fold(&g->b, draw_fold(g), x, HLO_INTS(dim));
  total = hlo_build_with_number(&g->b, HLO_REMAINDER, total, 1000);
  generate_keep(g, total);
  return hlo_build_binary(&g->b, HLO_SUBTRACT, x,
                          hlo_build_broadcast(&g->b, total, dims_of(x), hlo_ints_of(&kept)));
}

/* Integers wrap at any width, and no float rounds in a maximum. */
static hlo_instr *reduce_narrow(generator *g, hlo_instr *x) {
  static const dtype types[] = {DTYPE_PRED, DTYPE_S4,       DTYPE_U4,     DTYPE_S8,  DTYPE_U16,
                                DTYPE_S64,  DTYPE_F8E4M3FN, DTYPE_F8E5M2, DTYPE_F16, DTYPE_BF16,
                                DTYPE_F32,  DTYPE_F64,      DTYPE_C64};
  dtype type = DRAW_FROM(g, types);
  hlo_op op = dtype_is(type, DTYPE_FLOAT) ? HLO_MAXIMUM : draw_fold(g);
  if (dtype_part(type) == DTYPE_F32 || type == DTYPE_F64) op = HLO_ADD;
  hlo_instr *total =
      hlo_build_fold(&g->b, op, generate_small(g, x, type), HLO_INTS(draw_dim(g, x)));
  return hlo_build_convert(&g->b, total, DTYPE_S32);
}

static hlo_instr *reduce_pair(generator *g, hlo_instr *x) {
  hlo_builder *b = &g->b;
  hlo_instr *operands[] = {x, draw_value_with(g, dims_of(x)), NULL, NULL};
  operands[2] = hlo_build_identity(b, HLO_ADD, DTYPE_S32);
  operands[3] = hlo_build_identity(b, HLO_MAXIMUM, DTYPE_S32);
  hlo_computation *reducer = generate_sum_and_maximum(g);
  return generate_either(g, hlo_build_reduce(b, operands, 2, HLO_INTS(draw_dim(g, x)), reducer));
}

static hlo_instr *dot(generator *g, hlo_instr *x) {
  hlo_dims lhs = draw_permutation(g, x->shape->rank);
  int shared = 1 + draw_dim(g, x), batch = (int)draw(g, shared);
  hlo_dims rhs = draw_permutation(g, shared + (int)draw(g, 3)),
           dims = hlo_dims_filled(rhs.count, 0);
  for (int i = 0; i < rhs.count; i++)
    dims.at[rhs.at[i]] = i < shared ? x->shape->dims[lhs.at[i]] : draw_size(g);
  if (!generate_fits(g, hlo_ints_of(&dims))) return NULL;
  static const dtype types[] = {DTYPE_F32, DTYPE_F32, DTYPE_BF16, DTYPE_F8E4M3FN,
                                DTYPE_S8,  DTYPE_S32, DTYPE_C64};
  dtype type = DRAW_FROM(g, types);
  hlo_instr *operands[] = {generate_small(g, x, type), NULL};
  operands[1] = generate_small(g, draw_value_with(g, hlo_ints_of(&dims)), type);
  hlo_attrs attrs = {.dot = {{{batch, lhs.at}, {shared - batch, lhs.at + batch}},
                             {{batch, rhs.at}, {shared - batch, rhs.at + batch}}}};
  const hlo_shape *sum = hlo_builder_shape(
      &g->b, dtype_is(type, DTYPE_INTEGER) ? DTYPE_S32 : dtype_widened(type), (hlo_ints){0});
  hlo_instr *product = hlo_build(&g->b, HLO_DOT, sum, operands, 2, &attrs);
  if (product->shape->rank <= MAX_GENERATED_RANK && draw(g, 2)) {
    hlo_dims order = draw_permutation(g, product->shape->rank);
    product = hlo_build_transpose(&g->b, product, hlo_ints_of(&order));
  }
  return hlo_build_convert(&g->b, product, DTYPE_S32);
}

hlo_instr *draw_reduction(generator *g, hlo_instr *x) {
  static draw_op_fn *const ops[] = {reduce,      reduce_narrow, normalize, normalize,
                                    reduce_pair, dot,           dot,       dot};
  return DRAW_FROM(g, ops)(g, x);
}
