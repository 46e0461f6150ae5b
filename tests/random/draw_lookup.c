/* Gathers and scatters. */
#include "base/integers.h"
#include "tests/random/generator.h"

/* The indices have the batch dimensions, one of their own, and the index vector. */
typedef struct {
  hlo_dims window, collapsed, starts, operand_batch, indices_batch, sizes;
  hlo_dims indices, slices;
} lookup;

/* Each dimension is a batch, a whole window, or looked up in: one element or a partial window. */
static lookup draw_layout(generator *g, const hlo_instr *x) {
  lookup l = {.sizes = hlo_dims_filled(x->shape->rank, 1)};
  hlo_dims windows = {0};
  for (int d = 0, looked_up = draw_dim(g, x); d < x->shape->rank; d++) {
    int64_t size = x->shape->dims[d];
    if (d == looked_up || !draw(g, 6)) {
      hlo_dims_add(&l.starts, d);
      if (draw(g, 4))
        hlo_dims_add(&l.collapsed, d);
      else
        hlo_dims_add(&windows, l.sizes.at[d] = 1 + draw(g, min64(size, 4)));
    } else if (draw(g, 3)) {
      hlo_dims_add(&windows, l.sizes.at[d] = size);
    } else {
      hlo_dims_add(&l.operand_batch, d);
      hlo_dims_add(&l.indices_batch, l.indices.count);
      hlo_dims_add(&l.indices, size);
    }
  }
  hlo_dims_add(&l.indices, draw_size(g) * (draw(g, 8) ? 1 : 16));
  bool windows_first = !draw(g, 4);
  l.window = hlo_dims_range(windows_first ? 0 : l.indices.count, windows.count);
  l.slices = windows_first ? windows : l.indices;
  hlo_dims_append(&l.slices, hlo_ints_of(windows_first ? &l.indices : &windows));
  if (l.starts.count > 1 || draw(g, 2)) hlo_dims_add(&l.indices, l.starts.count);
  return l;
}

static hlo_instr *scatter_pair(generator *g, hlo_instr **operands, hlo_attrs *attrs) {
  hlo_instr *both[] = {operands[0], draw_value_with(g, dims_of(operands[0])), operands[1],
                       operands[2], NULL};
  both[4] = draw_value_with(g, dims_of(operands[2]));
  attrs->callee = generate_sum_and_maximum(g);
  return generate_either(g, hlo_build(&g->b, HLO_SCATTER, NULL, both, 5, attrs));
}

hlo_instr *draw_lookup(generator *g, hlo_instr *x) {
  lookup l = draw_layout(g, x);
  if (!generate_fits(g, hlo_ints_of(&l.slices)) || l.indices.count > MAX_GENERATED_RANK)
    return NULL;
  hlo_attrs attrs = {.indexing = {hlo_ints_of(&l.window), hlo_ints_of(&l.collapsed),
                                  hlo_ints_of(&l.starts), hlo_ints_of(&l.operand_batch),
                                  hlo_ints_of(&l.indices_batch), l.operand_batch.count + 1,
                                  hlo_ints_of(&l.sizes)}};
  hlo_instr *operands[] = {
      x, draw_indices(g, hlo_ints_of(&l.indices), x->shape->dims[l.starts.at[0]]), NULL};
  if (!draw(g, 3)) return hlo_build(&g->b, HLO_GATHER, NULL, operands, 2, &attrs);
  operands[2] = draw_value_with(g, hlo_ints_of(&l.slices));
  if (!draw(g, 5)) return scatter_pair(g, operands, &attrs);
  attrs.callee =
      draw(g, 3) ? hlo_binary_computation(&g->b, draw_fold(g), DTYPE_S32) : generate_replacement(g);
  return hlo_build(&g->b, HLO_SCATTER, NULL, operands, 3, &attrs);
}
