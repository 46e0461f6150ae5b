/* The ops of a random program. Each takes an s32 array and gives one. */
#include "base/integers.h"
#include "tests/random/generator.h"

static hlo_ints dims_of(const hlo_instr *x) { return hlo_shape_dims(x->shape); }
static int draw_dim(generator *g, const hlo_instr *x) { return (int)draw(g, x->shape->rank); }

static hlo_dims dims_with(const hlo_instr *x, int dim, int64_t size) {
  hlo_dims dims = hlo_dims_copy(dims_of(x));
  dims.at[dim] = size;
  return dims;
}

static hlo_dims dims_without(const hlo_instr *x, int dim) {
  hlo_dims kept = hlo_dims_except(x->shape->rank, HLO_INTS(dim), (hlo_ints){0});
  return hlo_dims_pick(dims_of(x), hlo_ints_of(&kept));
}

static hlo_op draw_fold(generator *g) {
  static const hlo_op ops[] = {HLO_ADD, HLO_ADD, HLO_MAXIMUM, HLO_MINIMUM, HLO_XOR};
  return ops[draw(g, COUNT_OF(ops))];
}

/* Mostly from 0 to `size` - 1, and sometimes just outside. */
static hlo_instr *draw_indices(generator *g, hlo_ints dims, int64_t size) {
  hlo_instr *natural = hlo_build_with_number(&g->b, HLO_AND, draw_value_with(g, dims), 0xffff);
  return hlo_build_with_number(&g->b, HLO_SUBTRACT,
                               hlo_build_with_number(&g->b, HLO_REMAINDER, natural, size + 2), 1);
}

static hlo_instr *binary(generator *g, hlo_instr *x) {
  static const hlo_op ops[] = {HLO_ADD, HLO_ADD,     HLO_SUBTRACT, HLO_MULTIPLY,
                               HLO_XOR, HLO_MAXIMUM, HLO_REMAINDER};
  hlo_op op = ops[draw(g, COUNT_OF(ops))];
  return hlo_build_binary(&g->b, op, x, draw_value_with(g, dims_of(x)));
}

static hlo_instr *choose(generator *g, hlo_instr *x) {
  hlo_instr *other = draw_value_with(g, dims_of(x)),
            *is_less = hlo_build_compare(&g->b, HLO_LT, x, other);
  return hlo_build_select(&g->b, is_less, other, hlo_build_with_number(&g->b, HLO_ADD, x, 3));
}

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

static hlo_instr *transpose(generator *g, hlo_instr *x) {
  hlo_dims order = draw_permutation(g, x->shape->rank);
  return hlo_build_transpose(&g->b, x, hlo_ints_of(&order));
}

static hlo_instr *shift(generator *g, hlo_instr *x) {
  hlo_builder *b = &g->b;
  int dim = draw_dim(g, x);
  int64_t size = x->shape->dims[dim], start = draw(g, size), length = 1 + draw(g, size - start);
  hlo_dims part = dims_with(x, dim, length);
  hlo_instr *other = draw_value_with(g, hlo_ints_of(&part)),
            *index = draw_indices(g, (hlo_ints){0}, size);
  switch (draw(g, 6)) {
    case 0: return hlo_build_slice_dim(b, x, dim, start, start + length, 1 + draw(g, 2));
    case 1: return hlo_build_pad_dim(b, x, index, dim, length, -start);
    case 2: return hlo_build_concatenate(b, (hlo_instr *[]){other, x}, 2, dim);
    case 3: return hlo_build_dynamic_slice_dim(b, x, dim, index, length);
    case 4: return hlo_build_dynamic_update_dim(b, x, other, dim, index);
    default: return hlo_build(b, HLO_REVERSE, NULL, &x, 1, &(hlo_attrs){.dims = HLO_INTS(dim)});
  }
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
  VEC_PUSH(g->b.module->arena, &g->values, total);
  return hlo_build_binary(&g->b, HLO_SUBTRACT, x,
                          hlo_build_broadcast(&g->b, total, dims_of(x), hlo_ints_of(&kept)));
}

/* A sum and a maximum at once. */
static hlo_instr *reduce_pair(generator *g, hlo_instr *x) {
  hlo_builder inner = hlo_builder_for_new(&g->b, "pair"), *b = &g->b;
  hlo_instr *p[4];
  for (int i = 0; i < 4; i++)
    p[i] = hlo_build_parameter(&inner, hlo_builder_shape(b, DTYPE_S32, (hlo_ints){0}));
  p[0] = hlo_build_binary(&inner, HLO_ADD, p[0], p[2]);
  p[1] = hlo_build_binary(&inner, HLO_MAXIMUM, p[1], p[3]);
  inner.computation->root = hlo_build_tuple(&inner, p, 2);
  hlo_instr *operands[] = {x, draw_value_with(g, dims_of(x)), NULL, NULL};
  operands[2] = hlo_build_identity(b, HLO_ADD, DTYPE_S32);
  operands[3] = hlo_build_identity(b, HLO_MAXIMUM, DTYPE_S32);
  hlo_instr *both = hlo_build_reduce(b, operands, 2, HLO_INTS(draw_dim(g, x)), inner.computation);
  VEC_PUSH(b->module->arena, &g->values, hlo_build_tuple_element(b, both, 0));
  return hlo_build_tuple_element(b, both, 1);
}

/* Small enough that an f32 sum of their products is exact. */
static hlo_instr *small(generator *g, hlo_instr *x, dtype type) {
  return hlo_build_convert(
      &g->b, hlo_build_with_number(&g->b, HLO_XOR, hlo_build_with_number(&g->b, HLO_AND, x, 7), 5),
      type);
}

static hlo_instr *dot(generator *g, hlo_instr *x) {
  hlo_dims lhs = draw_permutation(g, x->shape->rank);
  int shared = 1 + draw_dim(g, x), batch = (int)draw(g, shared);
  hlo_dims rhs = draw_permutation(g, shared + (int)draw(g, 3)),
           dims = hlo_dims_filled(rhs.count, 0);
  for (int i = 0; i < rhs.count; i++)
    dims.at[rhs.at[i]] = i < shared ? x->shape->dims[lhs.at[i]] : draw_size(g);
  if (hlo_ints_product(hlo_ints_of(&dims)) > MAX_ELEMENTS || dims.count > MAX_GENERATED_RANK)
    return NULL;
  static const dtype types[] = {DTYPE_F32, DTYPE_F32, DTYPE_BF16, DTYPE_S32};
  dtype type = types[draw(g, COUNT_OF(types))];
  hlo_instr *operands[] = {small(g, x, type), NULL};
  operands[1] = small(g, draw_value_with(g, hlo_ints_of(&dims)), type);
  hlo_attrs attrs = {.dot = {{{batch, lhs.at}, {shared - batch, lhs.at + batch}},
                             {{batch, rhs.at}, {shared - batch, rhs.at + batch}}}};
  const hlo_shape *sum =
      hlo_builder_shape(&g->b, type == DTYPE_S32 ? type : DTYPE_F32, (hlo_ints){0});
  hlo_instr *product = hlo_build(&g->b, HLO_DOT, sum, operands, 2, &attrs);
  if (product->shape->rank <= MAX_GENERATED_RANK && draw(g, 2)) product = transpose(g, product);
  return hlo_build_convert(&g->b, product, DTYPE_S32);
}

/* Looks up along one dimension, with the others as whole windows or, like take_along_axis, as
 * batches. */
static hlo_instr *gather_or_scatter(generator *g, hlo_instr *x) {
  int dim = draw_dim(g, x), rank = x->shape->rank;
  bool is_batched = draw(g, 2);
  hlo_dims others = hlo_dims_except(rank, HLO_INTS(dim), (hlo_ints){0}),
           windows = hlo_dims_range(1, rank - 1);
  hlo_dims indices =
      is_batched ? dims_with(x, dim, draw_size(g)) : hlo_dims_filled(1, draw_size(g));
  hlo_dims sizes = is_batched ? hlo_dims_filled(rank, 1) : dims_with(x, dim, 1), slices = indices;
  hlo_dims rest = dims_without(x, dim);
  hlo_attrs attrs = {.indexing = {.collapsed_dims = HLO_INTS(dim),
                                  .start_dims = HLO_INTS(dim),
                                  .index_vector_dim = indices.count,
                                  .slice_sizes = hlo_ints_of(&sizes)}};
  if (is_batched) {
    attrs.indexing.operand_batch_dims = attrs.indexing.indices_batch_dims = hlo_ints_of(&others);
  } else {
    attrs.indexing.window_dims = hlo_ints_of(&windows);
    hlo_dims_append(&slices, hlo_ints_of(&rest));
  }
  if (hlo_ints_product(hlo_ints_of(&slices)) > MAX_ELEMENTS) return NULL;
  hlo_instr *operands[] = {x, draw_indices(g, hlo_ints_of(&indices), x->shape->dims[dim]), NULL};
  if (draw(g, 2)) return hlo_build(&g->b, HLO_GATHER, NULL, operands, 2, &attrs);
  operands[2] = draw_value_with(g, hlo_ints_of(&slices));
  attrs.callee = hlo_binary_computation(&g->b, draw_fold(g), DTYPE_S32);
  return hlo_build(&g->b, HLO_SCATTER, NULL, operands, 3, &attrs);
}

static hlo_instr *window(generator *g, hlo_instr *x) {
  int dim = draw_dim(g, x);
  hlo_dims ones = hlo_dims_filled(x->shape->rank, 1), zeros = hlo_dims_filled(ones.count, 0);
  hlo_dims sizes = ones, strides = ones, low = zeros;
  sizes.at[dim] = 1 + draw(g, min64(x->shape->dims[dim], 12));
  strides.at[dim] = 1 + draw(g, 2);
  low.at[dim] = draw(g, sizes.at[dim]);
  hlo_op op = draw_fold(g);
  hlo_attrs attrs = {hlo_binary_computation(&g->b, op, DTYPE_S32),
                     .window = {hlo_ints_of(&sizes), hlo_ints_of(&strides), hlo_ints_of(&low),
                                hlo_ints_of(&zeros), hlo_ints_of(&ones), hlo_ints_of(&ones)}};
  return hlo_build(&g->b, HLO_REDUCE_WINDOW, NULL,
                   (hlo_instr *[]){x, hlo_build_identity(&g->b, op, DTYPE_S32)}, 2, &attrs);
}

static hlo_instr *top_k(generator *g, hlo_instr *x) {
  hlo_attrs attrs = {.topk.k = 1 + draw(g, min64(x->shape->dims[x->shape->rank - 1], 4))};
  attrs.topk.largest = draw(g, 2);
  hlo_instr *keys = small(g, x, draw(g, 2) ? DTYPE_F32 : DTYPE_S32);
  hlo_instr *both = hlo_build(&g->b, HLO_TOPK, NULL, &keys, 1, &attrs);
  return hlo_build_convert(&g->b, hlo_build_tuple_element(&g->b, both, (int)draw(g, 2)), DTYPE_S32);
}

hlo_instr *draw_op(generator *g, hlo_instr *x) {
  enum { FOR_ANY_RANK = 9 };
  static hlo_instr *(*const ops[])(generator *, hlo_instr *) = {binary,
                                                                binary,
                                                                binary,
                                                                choose,
                                                                broadcast,
                                                                broadcast,
                                                                reshape,
                                                                reshape,
                                                                random_bits,
                                                                transpose,
                                                                transpose,
                                                                shift,
                                                                shift,
                                                                shift,
                                                                reduce,
                                                                normalize,
                                                                normalize,
                                                                reduce_pair,
                                                                dot,
                                                                dot,
                                                                dot,
                                                                gather_or_scatter,
                                                                gather_or_scatter,
                                                                window,
                                                                top_k};
  return ops[draw(g, x->shape->rank ? COUNT_OF(ops) : FOR_ANY_RANK)](g, x);
}
