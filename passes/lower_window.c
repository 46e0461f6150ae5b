/* A reduce-window by doubling: windows of 2p come from two windows of p. A window of w then takes
 * log w passes, so a prefix sum, which JAX writes as a window as long as the array, is not
 * quadratic. */
#include "hlo/query.h"
#include "passes/lower.h"

typedef struct {
  hlo_builder *b;

  const hlo_computation *reducer;
} window_lowering;

static hlo_instr *combine(const window_lowering *w, hlo_instr *x, hlo_instr *y) {
  return hlo_build_apply(w->b, w->reducer, (hlo_instr *[]){x, y}, NULL);
}

static hlo_instr *reduce_along(const window_lowering *w, hlo_instr *x, int dim, int64_t size,
                               int64_t dilation, int64_t stride, int64_t results) {
  hlo_instr *total = NULL;
  for (int64_t width = 1, covered = 0;; width *= 2) { /* x[i] is the window of `width` at i. */
    if (size & width) {
      int64_t start = covered * dilation;
      hlo_instr *part =
          hlo_build_slice_dim(w->b, x, dim, start, start + (results - 1) * stride + 1, stride);
      total = total ? combine(w, total, part) : part;
      covered += width;
    }
    if (covered == size) return total;
    int64_t length = x->shape->dims[dim], gap = width * dilation;
    hlo_instr *near = hlo_build_slice_dim(w->b, x, dim, 0, length - gap, 1);
    x = combine(w, near, hlo_build_slice_dim(w->b, x, dim, gap, length, 1));
  }
}

hlo_instr *lower_reduce_window(hlo_builder *b, const hlo_instr *instr) {
  window_lowering w = {b, instr->attr.callee};
  __auto_type window = &instr->attr.window;
  hlo_dims gaps = hlo_dims_copy(window->base_dilations);
  for (int d = 0; d < gaps.count; d++) gaps.at[d]--;
  hlo_attrs attrs = {.padding = {window->low, window->high, hlo_ints_of(&gaps)}};
  hlo_instr *x = hlo_build(b, HLO_PAD, NULL, instr->operands, 2, &attrs);
  for (int d = 0; d < gaps.count; d++)
    x = reduce_along(&w, x, d, window->sizes.at[d], window->dilations.at[d], window->strides.at[d],
                     instr->shape->dims[d]);
  hlo_op op = hlo_folding_op(w.reducer);
  if (op != HLO_NUM_OPS && hlo_is_identity_of(instr->operands[1], op)) return x;
  return combine(&w, hlo_build_fill(b, instr->operands[1], hlo_shape_dims(x->shape)), x);
}
