/* Ops that need a whole line at once: top-k, sort and FFT. */
#include "base/integers.h"
#include "tests/random/generator.h"

static hlo_instr *top_k(generator *g, hlo_instr *x) {
  int64_t size = x->shape->dims[x->shape->rank - 1];
  hlo_attrs attrs = {.topk.k = 1 + draw(g, draw(g, 2) ? size : min64(size, 4))};
  attrs.topk.largest = draw(g, 2);
  hlo_instr *keys = draw(g, 2) ? generate_small(g, x, DTYPE_F32) : x;
  return generate_either(g, hlo_build(&g->b, HLO_TOPK, NULL, &keys, 1, &attrs));
}

/* Keys that tie show whether the values keep their order. */
static hlo_instr *sort(generator *g, hlo_instr *x) {
  int count = 1 + (int)draw(g, 2), dim = draw_dim(g, x);
  hlo_instr *p[4], *operands[] = {count > 1 ? generate_small(g, x, DTYPE_S32) : x, NULL};
  if (count > 1) operands[1] = draw_value_with(g, dims_of(x));
  hlo_builder inner = generate_on_scalars(g, DTYPE_S32, 2 * count, p);
  inner.computation->root = hlo_build_compare(&inner, draw(g, 2) ? HLO_LT : HLO_GT, p[0], p[1]);
  hlo_attrs attrs = {inner.computation, .dims = HLO_INTS(dim)};
  hlo_instr *sorted = hlo_build(&g->b, HLO_SORT, NULL, operands, count, &attrs);
  return count > 1 ? generate_either(g, sorted) : sorted;
}

/* The results are scaled, then rounded at a point where no simple fraction lies. */
static hlo_instr *fft(generator *g, hlo_instr *x) {
  hlo_builder *b = &g->b;
  int dim = draw_dim(g, x);
  if (x->shape->dims[dim] > 512) return NULL;
  hlo_instr *parts[] = {generate_small(g, x, DTYPE_F64), NULL};
  parts[1] = generate_small(g, draw_value_with(g, dims_of(x)), DTYPE_F64);
  hlo_attrs attrs = {.dims = HLO_INTS(dim), .fft.inverse = draw(g, 2)};
  hlo_instr *both = hlo_build(b, HLO_FFT, NULL, parts, 2, &attrs);
  hlo_instr *offset = hlo_build_splat(b, DTYPE_F64, dims_of(x), (scalar){.f = 0.3712345678});
  for (int i = 0; i < 2; i++) {
    parts[i] = hlo_build_with_number(b, HLO_MULTIPLY, hlo_build_tuple_element(b, both, i), 16);
    parts[i] = hlo_build_unary(b, HLO_FLOOR, hlo_build_binary(b, HLO_ADD, parts[i], offset));
  }
  return generate_either(g, hlo_build_tuple(b, parts, 2));
}

hlo_instr *draw_ordering(generator *g, hlo_instr *x) {
  static draw_op_fn *const ops[] = {top_k, sort, fft};
  return DRAW_FROM(g, ops)(g, x);
}
