/* Reduce-windows and their gradients, prefix sums and convolutions. */
#include "base/integers.h"
#include "tests/random/generator.h"

typedef struct {
  hlo_dims sizes, strides, low, high, base_dilations, dilations;
} window;

static window unit_window(int rank) {
  hlo_dims ones = hlo_dims_filled(rank, 1), zeros = hlo_dims_filled(rank, 0);
  return (window){ones, ones, zeros, zeros, ones, ones};
}

static hlo_attrs attrs_of(const window *w) {
  return (hlo_attrs){.window = {hlo_ints_of(&w->sizes), hlo_ints_of(&w->strides),
                                hlo_ints_of(&w->low), hlo_ints_of(&w->high),
                                hlo_ints_of(&w->base_dilations), hlo_ints_of(&w->dilations)}};
}

/* The window fits at least once, and is often wider than a shard. */
static void draw_extent(generator *g, window *w, int d, int64_t size) {
  w->base_dilations.at[d] = draw(g, 5) ? 1 : 2 + draw(g, 2);
  w->dilations.at[d] = draw(g, 4) ? 1 : 2 + draw(g, 2);
  w->strides.at[d] = draw(g, 2) ? 1 : 2 + draw(g, 2);
  int64_t length = (size - 1) * w->base_dilations.at[d] + 1;
  length += w->low.at[d] = draw(g, 6) ? draw(g, 4) : -draw(g, min64(length, 3));
  length += w->high.at[d] = draw(g, 6) ? draw(g, 4) : -draw(g, min64(length, 3));
  w->sizes.at[d] = 1 + draw(g, min64(ceil_div(length, w->dilations.at[d]), draw(g, 3) ? 3 : 12));
}

/* The first value that is not 0: associative, but not commutative. */
static hlo_computation *first_nonzero(generator *g) {
  hlo_instr *p[2];
  hlo_builder inner = generate_on_scalars(g, DTYPE_S32, 2, p);
  hlo_instr *is_zero =
      hlo_build_compare(&inner, HLO_EQ, p[0], hlo_build_number_like(&inner, p[0], 0));
  inner.computation->root = hlo_build_select(&inner, is_zero, p[1], p[0]);
  return inner.computation;
}

static hlo_instr *reduce_windows(generator *g, hlo_instr *x, const window *w) {
  hlo_builder *b = &g->b;
  hlo_attrs attrs = attrs_of(w);
  int64_t kind = draw(g, 6);
  hlo_op op = kind < 2 ? HLO_ADD : draw_fold(g);
  hlo_instr *initial = hlo_build_identity(b, op, DTYPE_S32);
  if (kind == 0) {
    hlo_instr *operands[] = {x, draw_value_with(g, dims_of(x)), initial, NULL};
    operands[3] = hlo_build_identity(b, HLO_MAXIMUM, DTYPE_S32);
    attrs.callee = generate_sum_and_maximum(g);
    return generate_either(g, hlo_build(b, HLO_REDUCE_WINDOW, NULL, operands, 4, &attrs));
  }
  attrs.callee = kind == 1 ? first_nonzero(g) : hlo_binary_computation(b, op, DTYPE_S32);
  return hlo_build(b, HLO_REDUCE_WINDOW, NULL, (hlo_instr *[]){x, initial}, 2, &attrs);
}

static hlo_instr *pool(generator *g, hlo_instr *x) {
  window w = unit_window(x->shape->rank);
  for (int64_t count = 1 + draw(g, 2); count; count--) {
    int d = draw_dim(g, x);
    draw_extent(g, &w, d, x->shape->dims[d]);
  }
  return reduce_windows(g, x, &w);
}

static hlo_instr *prefix_sum(generator *g, hlo_instr *x) {
  window w = unit_window(x->shape->rank);
  int d = draw_dim(g, x);
  if (x->shape->count * x->shape->dims[d] > MAX_EVALUATED_STEPS) return NULL;
  w.sizes.at[d] = x->shape->dims[d];
  (draw(g, 3) ? &w.low : &w.high)->at[d] = w.sizes.at[d] - 1;
  return reduce_windows(g, x, &w);
}

/* Keys that tie show which of them a window selects. */
static hlo_instr *pool_gradient(generator *g, hlo_instr *x) {
  hlo_builder *b = &g->b;
  window w = unit_window(x->shape->rank);
  hlo_dims positions = hlo_dims_copy(dims_of(x));
  for (int64_t count = 1 + draw(g, 2); count; count--) {
    int d = draw_dim(g, x);
    w.strides.at[d] = 1 + draw(g, 3);
    int64_t length = x->shape->dims[d];
    length += w.low.at[d] = draw(g, 3);
    length += w.high.at[d] = draw(g, 3);
    w.sizes.at[d] = 1 + draw(g, min64(length, draw(g, 3) ? 3 : 12));
    positions.at[d] = (length - w.sizes.at[d]) / w.strides.at[d] + 1;
  }
  hlo_attrs attrs = attrs_of(&w);
  attrs.condition = generate_comparison(g, HLO_LT + draw(g, 4), 2);
  attrs.callee = hlo_binary_computation(b, draw_fold(g), DTYPE_S32);
  hlo_instr *operands[] = {generate_small(g, x, DTYPE_S32), NULL, NULL};
  operands[1] = draw_value_with(g, hlo_ints_of(&positions));
  operands[2] = hlo_build_number(b, DTYPE_S32, draw(g, 2));
  return hlo_build(b, HLO_SELECT_AND_SCATTER, NULL, operands, 3, &attrs);
}

static hlo_instr *convolution(generator *g, hlo_instr *x) {
  hlo_builder *b = &g->b;
  while (x->shape->rank < 3 || (x->shape->rank < MAX_GENERATED_RANK && !draw(g, 3)))
    x = hlo_build_split_dim(b, x, draw_dim(g, x), 1);
  int rank = x->shape->rank, spatial = rank - 2;
  hlo_dims input = draw_permutation(g, rank), filter = draw_permutation(g, rank);
  hlo_dims output = draw_permutation(g, rank),
           sizes = hlo_dims_pick(dims_of(x), hlo_ints_of(&input));
  bool groups_batch = !draw(g, 4);
  int64_t grouped = sizes.at[groups_batch ? 0 : rank - 1];
  int64_t groups = draw(g, 2) ? 1 : gcd64(grouped, draw(g, 2) ? grouped : draw_size(g));
  window w = unit_window(spatial);
  hlo_dims filter_dims = hlo_dims_filled(rank, 0), reversals = {0};
  for (int d = 0; d < spatial; d++) {
    draw_extent(g, &w, d, sizes.at[1 + d]);
    filter_dims.at[filter.at[d]] = w.sizes.at[d];
    hlo_dims_add(&reversals, !draw(g, 4));
  }
  filter_dims.at[filter.at[spatial]] = sizes.at[rank - 1] / (groups_batch ? 1 : groups);
  filter_dims.at[filter.at[rank - 1]] = groups * (draw(g, 3) ? draw_size(g) : 1);
  if (hlo_ints_product(hlo_ints_of(&filter_dims)) > MAX_SMALL_ELEMENTS) return NULL;

  static const dtype types[] = {DTYPE_F32, DTYPE_F32, DTYPE_F32, DTYPE_S32, DTYPE_C64};
  dtype type = DRAW_FROM(g, types);
  hlo_instr *operands[] = {generate_small(g, x, type), NULL};
  operands[1] = generate_small(g, draw_value_with(g, hlo_ints_of(&filter_dims)), type);
  hlo_attrs attrs = attrs_of(&w);
  attrs.window.reversals = hlo_ints_of(&reversals);
  attrs.convolution.orders =
      (hlo_convolution_orders){hlo_ints_of(&input), hlo_ints_of(&filter), hlo_ints_of(&output)};
  *(groups_batch ? &attrs.convolution.batch_groups : &attrs.convolution.feature_groups) = groups;
  hlo_instr *y = hlo_build(b, HLO_GENERAL_CONVOLUTION, operands[0]->shape, operands, 2, &attrs);
  if (y->shape->count * hlo_ints_product(hlo_ints_of(&filter_dims)) /
          filter_dims.at[filter.at[rank - 1]] >
      MAX_EVALUATED_STEPS)
    return NULL;
  return hlo_build_convert(b, y, DTYPE_S32);
}

hlo_instr *draw_window(generator *g, hlo_instr *x) {
  static draw_op_fn *const ops[] = {pool,       pool,        pool_gradient,
                                    prefix_sum, convolution, convolution};
  return DRAW_FROM(g, ops)(g, x);
}
