/* Ops that need a whole line at once: top-k, sort and FFT. */
#include "base/integers.h"
#include "tests/random/generator.h"

static hlo_instr *top_k(generator *g, hlo_instr *x) {
  int64_t size = x->shape->dims[x->shape->rank - 1];
  hlo_attrs attrs = {.topk.k = 1 + draw(g, draw(g, 2) ? size : min64(size, 4))};
  if (x->shape->count * size > MAX_EVALUATED_STEPS) return NULL;
  attrs.topk.largest = draw(g, 2);
  hlo_instr *keys = draw(g, 2) ? generate_small(g, x, DTYPE_F32) : x;
  return generate_either(g, hlo_build(&g->b, HLO_TOPK, NULL, &keys, 1, &attrs));
}

/* Keys that tie show whether the values keep their order. */
static hlo_instr *sort(generator *g, hlo_instr *x) {
  int count = 1 + (int)draw(g, 2), dim = draw_dim(g, x);
  if (x->shape->count * x->shape->dims[dim] > MAX_EVALUATED_STEPS) return NULL;
  hlo_instr *operands[] = {count > 1 ? generate_small(g, x, DTYPE_S32) : x, NULL};
  if (count > 1) operands[1] = draw_value_with(g, dims_of(x));
  hlo_attrs attrs = {generate_comparison(g, draw(g, 2) ? HLO_LT : HLO_GT, 2 * count),
                     .dims = HLO_INTS(dim)};
  hlo_instr *sorted = hlo_build(&g->b, HLO_SORT, NULL, operands, count, &attrs);
  return count > 1 ? generate_either(g, sorted) : sorted;
}

static hlo_instr *fft(generator *g, hlo_instr *x) {
  int count = 1 + draw_dim(g, x) % 3;
  hlo_fft_kind kind = (hlo_fft_kind)draw(g, 4);
  hlo_dims lengths = hlo_dims_copy((hlo_ints){count, x->shape->dims + x->shape->rank - count});
  if (hlo_ints_product(hlo_ints_of(&lengths)) * x->shape->count > MAX_EVALUATED_STEPS) return NULL;
  int64_t *last = &lengths.at[count - 1];
  if (kind == HLO_REAL_INVERSE) *last = max64(2 * *last - 1 - draw(g, 2), 1);
  x = generate_small(g, x, kind == HLO_REAL_FORWARD ? DTYPE_F64 : DTYPE_C128);
  hlo_attrs attrs = {.fft = {.kind = kind, .lengths = hlo_ints_of(&lengths)}};
  return generate_rounded(g, hlo_build(&g->b, HLO_GENERAL_FFT, NULL, &x, 1, &attrs));
}

hlo_instr *draw_ordering(generator *g, hlo_instr *x) {
  static draw_op_fn *const ops[] = {top_k, sort, fft};
  return DRAW_FROM(g, ops)(g, x);
}
