/* Ops that are defined in terms of others, before sharding sees them. */
#include "hlo/query.h"
#include "hlo/rewrite.h"
#include "passes/passes.h"

static bool is_half(dtype type) { return dtype_widened(type) != type; }

static hlo_instr *widen_half(hlo_builder *b, hlo_instr *x) {
  return is_half(x->shape->type) ? hlo_build_convert(b, x, DTYPE_F32) : x;
}

static hlo_instr *expand_logistic(hlo_builder *b, const hlo_instr *instr) {
  hlo_instr *x = widen_half(b, instr->operands[0]);
  hlo_instr *decay = hlo_build_unary(b, HLO_EXP, hlo_build_unary(b, HLO_NEGATE, x));
  hlo_instr *one = hlo_build_number_like(b, x, 1);
  hlo_instr *result =
      hlo_build_binary(b, HLO_DIVIDE, one, hlo_build_binary(b, HLO_ADD, one, decay));
  return hlo_build_convert(b, result, instr->shape->type);
}

static dtype unsigned_like(dtype type) {
  int bytes = dtype_bytes(type);
  return bytes == 1 ? DTYPE_U8 : bytes == 2 ? DTYPE_U16 : bytes == 4 ? DTYPE_U32 : DTYPE_U64;
}

/* A bitcast between widths, by shifts. The last dimension holds a word's parts, low ones first. */
static hlo_instr *expand_bitcast(hlo_builder *b, const hlo_instr *instr) {
  const hlo_shape *from = instr->operands[0]->shape, *to = instr->shape;
  if (from->rank == to->rank) return NULL;
  const hlo_shape *parts = from->rank > to->rank ? from : to, *words = parts == from ? to : from;
  dtype word_type = unsigned_like(words->type);
  hlo_instr *shifts = hlo_build_with_number(
      b, HLO_MULTIPLY, hlo_build_iota(b, word_type, hlo_shape_dims(parts), words->rank),
      INT64_C(8) * dtype_bytes(parts->type));
  hlo_instr *x = hlo_build_bitcast(b, instr->operands[0], unsigned_like(from->type));
  if (parts == from) {
    x = hlo_build_binary(b, HLO_SHIFT_LEFT, hlo_build_convert(b, x, word_type), shifts);
    hlo_instr *word = hlo_build_slice_dim(b, x, words->rank, 0, 1, 1);
    for (int64_t i = 1; i < parts->dims[words->rank]; i++)
      word = hlo_build_binary(b, HLO_OR, word, hlo_build_slice_dim(b, x, words->rank, i, i + 1, 1));
    x = hlo_build_reshape(b, word, hlo_shape_dims(words));
  } else {
    hlo_dims places = hlo_dims_range(0, words->rank);
    x = hlo_build_broadcast(b, x, hlo_shape_dims(parts), hlo_ints_of(&places));
    x = hlo_build_binary(b, HLO_SHIFT_RIGHT_LOGICAL, x, shifts);
    x = hlo_build_convert(b, x, unsigned_like(to->type));
  }
  return hlo_build_bitcast(b, x, to->type);
}

/* Adds `blocks` to the counter, word 1 of the state. Philox carries into word 2, if there is one.
 */
static hlo_instr *advance_state(hlo_builder *b, hlo_instr *state, hlo_rng_algorithm algorithm,
                                int64_t blocks) {
  hlo_instr *words[3] = {0};
  int count = (int)state->shape->count;
  for (int i = 0; i < count; i++) words[i] = hlo_build_slice_dim(b, state, 0, i, i + 1, 1);
  hlo_instr *counter = hlo_build_with_number(b, HLO_ADD, words[1], blocks);
  if (count == 3 && algorithm != HLO_RNG_THREE_FRY) {
    hlo_instr *carry = hlo_build_compare(b, HLO_LT, counter, words[1]);
    words[2] = hlo_build_binary(b, HLO_ADD, words[2], hlo_build_convert(b, carry, DTYPE_U64));
  }
  words[1] = counter;
  return hlo_build_concatenate(b, words, count, 0);
}

/* The bits become a function of their index, and the new state plain arithmetic. */
static hlo_instr *expand_generator(hlo_builder *b, const hlo_instr *instr) {
  const hlo_shape *bits = instr->shape->elements[1];
  hlo_rng_algorithm algorithm = instr->attr.random.algorithm;
  hlo_instr *operands[HLO_MAX_RANK + 1] = {instr->operands[0]};
  for (int d = 0; d < bits->rank; d++) operands[1 + d] = hlo_build_number(b, DTYPE_S32, 0);
  hlo_attrs attrs = {.random = {algorithm, hlo_shape_dims(bits)}};
  hlo_instr *results[] = {
      advance_state(b, operands[0], algorithm, hlo_random_blocks(algorithm, bits)), NULL};
  results[1] = hlo_build(b, HLO_RANDOM_BITS, bits, operands, 1 + bits->rank, &attrs);
  return hlo_build_tuple(b, results, 2);
}

/* Sums and products of halves accumulate in f32. An initial value must count once, however many
 * devices and threads share the work, so it is applied afterwards. */
static hlo_instr *expand_reduce(hlo_builder *b, const hlo_instr *instr) {
  hlo_op op = hlo_folding_op(instr->attr.callee);
  if (op == HLO_NUM_OPS) return NULL;
  hlo_instr *x = instr->operands[0], *initial = instr->operands[1];
  bool widens = is_half(x->shape->type) && (op == HLO_ADD || op == HLO_MULTIPLY);
  bool from_identity = hlo_is_identity_of(initial, op);
  if (from_identity && !widens) return NULL;
  dtype type = widens ? DTYPE_F32 : x->shape->type;
  hlo_instr *result = hlo_build_fold(b, op, hlo_build_convert(b, x, type), instr->attr.dims);
  result = hlo_build_binary(b, op, hlo_build_convert(b, initial, type), result);
  return hlo_build_convert(b, result, instr->shape->type);
}

/* Gives a dot's operands one type. */
static hlo_instr *expand_dot(hlo_builder *b, const hlo_instr *dot) {
  dtype lhs = dot->operands[0]->shape->type, rhs = dot->operands[1]->shape->type;
  if (lhs == rhs) return NULL;
  dtype type = dot->shape->type;
  if (is_half(type) || (type == DTYPE_F32 && (lhs == DTYPE_F64 || rhs == DTYPE_F64)))
    type = lhs == DTYPE_F64 || rhs == DTYPE_F64 ? DTYPE_F64 : DTYPE_F32;
  hlo_instr *operands[] = {hlo_build_convert(b, dot->operands[0], type), NULL};
  operands[1] = hlo_build_convert(b, dot->operands[1], type);
  return hlo_build_like(b, dot, hlo_shape_dims(dot->shape), operands);
}

static hlo_instr *expand(hlo_builder *b, hlo_instr *instr, void *context) {
  (void)context;
  hlo_instr **x = instr->operands;
  bool is_pred = instr->shape->type == DTYPE_PRED;
  switch (instr->op) {
    case HLO_ADD:
    case HLO_MAXIMUM: return is_pred ? hlo_build_binary(b, HLO_OR, x[0], x[1]) : NULL;
    case HLO_MULTIPLY:
    case HLO_MINIMUM: return is_pred ? hlo_build_binary(b, HLO_AND, x[0], x[1]) : NULL;
    case HLO_CLAMP:
      return hlo_build_binary(b, HLO_MINIMUM, hlo_build_binary(b, HLO_MAXIMUM, x[0], x[1]), x[2]);
    case HLO_SELECT:
      return x[0]->shape->rank < instr->shape->rank ? hlo_build_select(b, x[0], x[1], x[2]) : NULL;
    case HLO_LOGISTIC: return expand_logistic(b, instr);
    case HLO_BITCAST: return expand_bitcast(b, instr);
    case HLO_RNG_BIT_GENERATOR: return expand_generator(b, instr);
    case HLO_REDUCE: return expand_reduce(b, instr);
    case HLO_DOT: return expand_dot(b, instr);
    default: return NULL;
  }
}

meshc_error *passes_expand(hlo_module *module, arena *scratch) {
  hlo_rewrite_module(module, scratch, expand, NULL);
  return NULL;
}
