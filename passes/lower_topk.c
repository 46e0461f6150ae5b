/* Top-k as a loop of k rounds. Each takes, from every row, the best element that comes after the
 * previous pick in the order (key descending, index ascending), so nothing is moved or marked. */
#include "passes/lower.h"

enum { ROUND, KEYS, LAST_KEY, LAST_INDEX, TOP_KEYS, TOP_INDICES, STATE_SIZE };

/* Maps a float's bits to a signed integer in the same total order, and back. */
static hlo_instr *flip_negatives(hlo_builder *b, hlo_instr *bits) {
  dtype type = bits->shape->type;
  hlo_instr *sign =
      hlo_build_with_number(b, HLO_SHIFT_RIGHT_ARITHMETIC, bits, 8 * dtype_bytes(type) - 1);
  return hlo_build_binary(b, HLO_XOR, bits,
                          hlo_build_with_number(b, HLO_SHIFT_RIGHT_LOGICAL, sign, 1));
}

static hlo_instr *to_keys(hlo_builder *b, hlo_instr *x, bool largest) {
  int bytes = dtype_bytes(x->shape->type);
  dtype integer = bytes == 2 ? DTYPE_S16 : bytes == 4 ? DTYPE_S32 : DTYPE_S64;
  if (dtype_is(x->shape->type, DTYPE_FLOAT))
    x = flip_negatives(b, hlo_build_bitcast(b, x, integer));
  if (x->shape->type == DTYPE_PRED) x = hlo_build_convert(b, x, DTYPE_U8);
  return largest ? x : hlo_build_unary(b, HLO_NOT, x);
}

static hlo_instr *from_keys(hlo_builder *b, hlo_instr *keys, dtype type, bool largest) {
  if (!largest) keys = hlo_build_unary(b, HLO_NOT, keys);
  return dtype_is(type, DTYPE_FLOAT) ? hlo_build_bitcast(b, flip_negatives(b, keys), type)
                                     : hlo_build_convert(b, keys, type);
}

static hlo_instr *along_rows(hlo_builder *b, hlo_instr *per_row, const hlo_instr *model) {
  hlo_dims places = hlo_dims_range(0, per_row->shape->rank);
  return hlo_build_broadcast(b, per_row, hlo_shape_dims(model->shape), hlo_ints_of(&places));
}

static hlo_instr *best_of(hlo_builder *b, hlo_op op, hlo_instr *eligible, hlo_instr *x) {
  hlo_instr *masked = hlo_build_select(b, eligible, x, hlo_build_identity(b, op, x->shape->type));
  return hlo_build_fold(b, op, masked, HLO_INTS(x->shape->rank - 1));
}

static hlo_instr *record(hlo_builder *b, hlo_instr *top, hlo_instr *picks, hlo_instr *round) {
  hlo_dims column = hlo_dims_copy(hlo_shape_dims(picks->shape));
  hlo_dims_add(&column, 1);
  return hlo_build_dynamic_update_dim(b, top, hlo_build_reshape(b, picks, hlo_ints_of(&column)),
                                      picks->shape->rank, round);
}

static hlo_computation *build_round(const hlo_builder *outer, const hlo_shape *state_shape) {
  hlo_builder builder = hlo_builder_for_new(outer, "topk_round"), *b = &builder;
  hlo_instr *parameter = hlo_build_parameter(b, state_shape), *state[STATE_SIZE];
  for (int i = 0; i < STATE_SIZE; i++) state[i] = hlo_build_tuple_element(b, parameter, i);
  hlo_instr *keys = state[KEYS], *last_key = along_rows(b, state[LAST_KEY], keys);
  hlo_instr *indices =
      hlo_build_iota(b, DTYPE_S32, hlo_shape_dims(keys->shape), keys->shape->rank - 1);
  hlo_instr *later = hlo_build_compare(b, HLO_GT, indices, along_rows(b, state[LAST_INDEX], keys));
  hlo_instr *tied =
      hlo_build_binary(b, HLO_AND, later, hlo_build_compare(b, HLO_EQ, keys, last_key));
  hlo_instr *eligible =
      hlo_build_binary(b, HLO_OR, tied, hlo_build_compare(b, HLO_LT, keys, last_key));

  state[LAST_KEY] = best_of(b, HLO_MAXIMUM, eligible, keys);
  hlo_instr *is_best = hlo_build_compare(b, HLO_EQ, keys, along_rows(b, state[LAST_KEY], keys));
  state[LAST_INDEX] =
      best_of(b, HLO_MINIMUM, hlo_build_binary(b, HLO_AND, eligible, is_best), indices);
  state[TOP_KEYS] = record(b, state[TOP_KEYS], state[LAST_KEY], state[ROUND]);
  state[TOP_INDICES] = record(b, state[TOP_INDICES], state[LAST_INDEX], state[ROUND]);
  state[ROUND] = hlo_build_with_number(b, HLO_ADD, state[ROUND], 1);
  b->computation->root = hlo_build_tuple(b, state, STATE_SIZE);
  return b->computation;
}

static hlo_computation *build_test(const hlo_builder *outer, const hlo_shape *state_shape,
                                   int64_t k) {
  hlo_builder b = hlo_builder_for_new(outer, "topk_test");
  hlo_instr *round = hlo_build_tuple_element(&b, hlo_build_parameter(&b, state_shape), ROUND);
  b.computation->root = hlo_build_compare(&b, HLO_LT, round, hlo_build_number(&b, DTYPE_S32, k));
  return b.computation;
}

hlo_instr *lower_topk(hlo_builder *b, const hlo_instr *topk) {
  bool largest = topk->attr.topk.largest;
  hlo_ints top = hlo_shape_dims(topk->shape->elements[0]), rows = {top.count - 1, top.at};
  hlo_instr *state[STATE_SIZE] = {[KEYS] = to_keys(b, topk->operands[0], largest)};
  dtype key_type = state[KEYS]->shape->type;
  state[ROUND] = hlo_build_number(b, DTYPE_S32, 0);
  state[LAST_KEY] = hlo_build_splat(b, key_type, rows, scalar_highest(key_type));
  state[LAST_INDEX] = hlo_build_splat(b, DTYPE_S32, rows, (scalar){.i = -1});
  state[TOP_KEYS] = hlo_build_splat(b, key_type, top, (scalar){.i = 0});
  state[TOP_INDICES] = hlo_build_splat(b, DTYPE_S32, top, (scalar){.i = 0});
  hlo_instr *initial = hlo_build_tuple(b, state, STATE_SIZE);
  hlo_attrs attrs = {build_round(b, initial->shape), .loop = {true, topk->attr.topk.k}};
  attrs.condition = build_test(b, initial->shape, topk->attr.topk.k);
  hlo_instr *loop = hlo_build(b, HLO_WHILE, NULL, &initial, 1, &attrs);
  hlo_instr *results[] = {NULL, hlo_build_tuple_element(b, loop, TOP_INDICES)};
  results[0] = from_keys(b, hlo_build_tuple_element(b, loop, TOP_KEYS),
                         topk->operands[0]->shape->type, largest);
  return hlo_build_tuple(b, results, 2);
}
