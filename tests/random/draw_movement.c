/* Ops that move data. */
#include "base/integers.h"
#include "tests/random/generator.h"

static hlo_instr *broadcast(generator *g, hlo_instr *x) {
  hlo_dims order = draw_permutation(g, x->shape->rank + 1),
           dims = hlo_dims_filled(order.count, draw_size(g));
  for (int d = 0; d < x->shape->rank; d++) dims.at[order.at[d]] = x->shape->dims[d];
  return hlo_build_broadcast(&g->b, x, hlo_ints_of(&dims), (hlo_ints){x->shape->rank, order.at});
}

static hlo_instr *reshape(generator *g, hlo_instr *x) {
  hlo_dims dims = {0};
  int64_t rest = x->shape->count;
  for (int64_t rank = draw(g, MAX_GENERATED_RANK); rank; rank--) {
    hlo_dims_add(&dims, gcd64(rest, draw_size(g)));
    rest /= dims.at[dims.count - 1];
  }
  hlo_dims_add(&dims, rest);
  return hlo_build_reshape(&g->b, x, hlo_ints_of(&dims));
}

static hlo_instr *transpose(generator *g, hlo_instr *x) {
  hlo_dims order = draw_permutation(g, x->shape->rank);
  return hlo_build_transpose(&g->b, x, hlo_ints_of(&order));
}

hlo_instr *draw_regrouping(generator *g, hlo_instr *x) {
  static draw_op_fn *const ops[] = {broadcast, reshape, transpose};
  return DRAW_FROM(g, ops)(g, x);
}

/* One dimension, and sometimes others. */
static hlo_dims draw_some_dims(generator *g, const hlo_instr *x) {
  hlo_dims dims = draw_permutation(g, x->shape->rank);
  dims.count = draw(g, 3) ? 1 : 1 + draw_dim(g, x);
  return dims;
}

static hlo_instr *slice(generator *g, hlo_instr *x) {
  hlo_dims starts = hlo_dims_filled(x->shape->rank, 0), limits = hlo_dims_copy(dims_of(x));
  hlo_dims strides = hlo_dims_filled(starts.count, 1), dims = draw_some_dims(g, x);
  for (const int64_t *d = dims.at; d < dims.at + dims.count; d++) {
    starts.at[*d] = draw(g, 1 + draw(g, limits.at[*d]));
    limits.at[*d] -= draw(g, 1 + draw(g, limits.at[*d] - starts.at[*d]));
    strides.at[*d] = draw(g, 3) ? 1 : 2 + draw(g, 3);
  }
  hlo_attrs attrs = {.slice = {hlo_ints_of(&starts), hlo_ints_of(&limits), hlo_ints_of(&strides)}};
  return hlo_build(&g->b, HLO_SLICE, NULL, &x, 1, &attrs);
}

static hlo_instr *pad(generator *g, hlo_instr *x) {
  hlo_dims low = hlo_dims_filled(x->shape->rank, 0), high = low, interior = low;
  hlo_dims dims = draw_some_dims(g, x);
  for (const int64_t *d = dims.at; d < dims.at + dims.count; d++) {
    int64_t size = x->shape->dims[*d], reach = draw(g, 2) ? 3 : size + 2;
    low.at[*d] = draw(g, 4) ? draw(g, reach) : -draw(g, size);
    high.at[*d] = draw(g, 4) ? draw(g, reach) : -draw(g, size + low.at[*d]);
    interior.at[*d] = draw(g, 3) ? 0 : 1 + draw(g, 2);
  }
  hlo_attrs attrs = {.padding = {hlo_ints_of(&low), hlo_ints_of(&high), hlo_ints_of(&interior)}};
  return hlo_build(&g->b, HLO_PAD, NULL, (hlo_instr *[]){x, draw_value_with(g, (hlo_ints){0})}, 2,
                   &attrs);
}

static hlo_instr *concatenate(generator *g, hlo_instr *x) {
  int dim = draw_dim(g, x), count = 2 + (int)draw(g, 2), own = (int)draw(g, count);
  hlo_instr *parts[3];
  for (int i = 0; i < count; i++) {
    hlo_dims dims = dims_with(x, dim, 1 + draw(g, x->shape->dims[dim]));
    parts[i] = i == own ? x : draw_value_with(g, hlo_ints_of(&dims));
  }
  return hlo_build_concatenate(&g->b, parts, count, dim);
}

/* As JAX writes it, by a fixed amount or by one that is only known when running. */
static hlo_instr *roll(generator *g, hlo_instr *x) {
  hlo_builder *b = &g->b;
  int dim = draw_dim(g, x);
  int64_t size = x->shape->dims[dim], cut = draw(g, size);
  if (!cut || !draw(g, 3)) {
    hlo_instr *twice = hlo_build_concatenate(b, (hlo_instr *[]){x, x}, 2, dim);
    return hlo_build_dynamic_slice_dim(b, twice, dim, draw_indices(g, (hlo_ints){0}, size), size);
  }
  hlo_instr *parts[] = {hlo_build_slice_dim(b, x, dim, cut, size, 1), NULL};
  parts[1] = hlo_build_slice_dim(b, x, dim, 0, cut, 1);
  return hlo_build_concatenate(b, parts, 2, dim);
}

static hlo_instr *reverse(generator *g, hlo_instr *x) {
  hlo_dims dims = draw_some_dims(g, x);
  return hlo_build(&g->b, HLO_REVERSE, NULL, &x, 1, &(hlo_attrs){.dims = hlo_ints_of(&dims)});
}

static hlo_instr *dynamic_slice_or_update(generator *g, hlo_instr *x) {
  int rank = x->shape->rank, first = 1 + (int)draw(g, 2);
  hlo_dims sizes = hlo_dims_copy(dims_of(x)), dims = draw_some_dims(g, x);
  hlo_instr *operands[2 + MAX_GENERATED_RANK] = {x};
  for (int d = 0; d < rank; d++) operands[first + d] = hlo_build_number(&g->b, DTYPE_S32, 0);
  for (const int64_t *d = dims.at; d < dims.at + dims.count; d++) {
    operands[first + *d] = draw_indices(g, (hlo_ints){0}, sizes.at[*d]);
    sizes.at[*d] = draw(g, 3) ? 1 + draw(g, sizes.at[*d]) : 1;
  }
  if (first == 1)
    return hlo_build(&g->b, HLO_DYNAMIC_SLICE, NULL, operands, 1 + rank,
                     &(hlo_attrs){.sizes = hlo_ints_of(&sizes)});
  operands[1] = draw_value_with(g, hlo_ints_of(&sizes));
  return hlo_build(&g->b, HLO_DYNAMIC_UPDATE, NULL, operands, 2 + rank, NULL);
}

hlo_instr *draw_shift(generator *g, hlo_instr *x) {
  static draw_op_fn *const ops[] = {
      slice, pad, concatenate, roll, reverse, dynamic_slice_or_update, dynamic_slice_or_update};
  return DRAW_FROM(g, ops)(g, x);
}
