/* The collectives that users may write but that the runtime does not have. */
#include "hlo/query.h"
#include "passes/expand.h"
#include "spmd/position.h"
#include "spmd/rule.h"

static bool is_native(const hlo_module *module, const hlo_instr *reduction) {
  dtype type = reduction->shape->type;
  if (dtype_is(type, DTYPE_COMPLEX))
    return reduction->attr.callee == module->binary_computations[HLO_ADD][type];
  return spmd_collectives_can_reduce(hlo_folding_op(reduction->attr.callee), type);
}

/* Combines the slices along `dim` in halves, as the reducer may have no identity. */
static hlo_instr *combine_along(hlo_builder *b, hlo_instr *x, int dim,
                                const hlo_computation *reducer) {
  for (int64_t count; (count = x->shape->dims[dim]) > 1;) {
    int64_t half = count / 2;
    hlo_instr *pair[2], *parts[2];
    for (int i = 0; i < 2; i++)
      pair[i] = hlo_build_slice_dim(b, x, dim, i * half, (i + 1) * half, 1);
    parts[0] = hlo_build_apply(b, reducer, pair, NULL);
    parts[1] = hlo_build_slice_dim(b, x, dim, 2 * half, count, 1);
    x = hlo_build_concatenate(b, parts, 1 + (int)(count % 2), dim);
  }
  return x;
}

/* Each device fetches its peers' values, and combines them itself. */
static hlo_instr *reduce_locally(hlo_builder *b, const hlo_instr *reduction) {
  hlo_instr *x = reduction->operands[0];
  hlo_attrs attrs = {.dims = HLO_INTS(0), .group = reduction->attr.group};
  if (reduction->op == HLO_ALL_REDUCE) {
    hlo_dims dims = hlo_dims_filled(1, 1);
    hlo_dims_append(&dims, hlo_shape_dims(x->shape));
    x = hlo_build_reshape(b, x, hlo_ints_of(&dims));
    x = hlo_build(b, HLO_ALL_GATHER, NULL, &x, 1, &attrs);
  } else {
    attrs.dims = reduction->attr.dims;
    x = hlo_build_split_dim(b, x, (int)attrs.dims.at[0],
                            hlo_digits_size(&b->module->mesh, &attrs.group));
    x = hlo_build(b, HLO_ALL_TO_ALL, NULL, &x, 1, &attrs);
  }
  x = combine_along(b, x, (int)attrs.dims.at[0], reduction->attr.callee);
  return hlo_build_reshape(b, x, hlo_shape_dims(reduction->shape));
}

/* A sum to which all but the group's first device give nothing. */
static hlo_instr *broadcast_first(hlo_builder *b, const hlo_instr *broadcast) {
  dtype type = broadcast->shape->type;
  hlo_instr *position = spmd_build_offset(b, &broadcast->attr.group, 1);
  hlo_instr *is_first =
      hlo_build_compare(b, HLO_EQ, position, hlo_build_number_like(b, position, 0));
  hlo_instr *own =
      hlo_build_select(b, is_first, broadcast->operands[0], hlo_build_identity(b, HLO_ADD, type));
  hlo_attrs attrs = {hlo_binary_computation(b, type == DTYPE_PRED ? HLO_OR : HLO_ADD, type),
                     .group = broadcast->attr.group};
  return hlo_build(b, HLO_ALL_REDUCE, NULL, &own, 1, &attrs);
}

hlo_instr *expand_collective(hlo_builder *b, const hlo_instr *collective) {
  if (collective->op == HLO_COLLECTIVE_BROADCAST) return broadcast_first(b, collective);
  const hlo_computation *reducer = collective->attr.callee;
  if (!reducer || is_native(b->module, collective) || hlo_first_not_elementwise(reducer))
    return NULL;
  return reduce_locally(b, collective);
}
