/* Leaves only ops, and forms of them, that have a kernel. */
#include "passes/lower.h"

#include "base/integers.h"
#include "hlo/query.h"
#include "hlo/rewrite.h"
#include "passes/passes.h"
#include "target/target.h"

/* A kernel's operands are its parameters, of which a GPU allows only so many. */
enum { MAX_JOINED = 32 };

static hlo_instr *lower_concatenate(hlo_builder *b, const hlo_instr *instr) {
  if (instr->num_operands <= MAX_JOINED) return NULL;
  int dim = (int)instr->attr.dims.at[0], count = 0;
  int group = (int)ceil_div(instr->num_operands, MAX_JOINED);
  hlo_instr *groups[MAX_JOINED];
  for (int first = 0; first < instr->num_operands; first += group)
    groups[count++] = hlo_build_concatenate(b, instr->operands + first,
                                            (int)min64(group, instr->num_operands - first), dim);
  return hlo_build_concatenate(b, groups, count, dim);
}

/* A dot as the sum of its products, over the result's dimensions followed by the summed ones. */
static hlo_instr *sum_of_products(hlo_builder *b, const hlo_instr *dot) {
  const hlo_dot_side *sides[] = {&dot->attr.dot.lhs, &dot->attr.dot.rhs};
  hlo_dims summed = hlo_dims_pick(hlo_shape_dims(dot->operands[0]->shape), sides[0]->summed);
  hlo_dims dims = hlo_dims_copy(hlo_shape_dims(dot->shape));
  hlo_dims_append(&dims, hlo_ints_of(&summed));
  dtype type = dtype_widened(dot->shape->type);
  hlo_instr *factors[2];
  for (int k = 0, next = sides[0]->batch.count; k < 2; k++) {
    hlo_dims free = hlo_dot_free_dims(dot, k),
             places = hlo_dims_filled(dot->operands[k]->shape->rank, 0);
    for (int i = 0; i < sides[k]->batch.count; i++) places.at[sides[k]->batch.at[i]] = i;
    for (int i = 0; i < free.count; i++) places.at[free.at[i]] = next++;
    for (int i = 0; i < summed.count; i++) places.at[sides[k]->summed.at[i]] = dot->shape->rank + i;
    factors[k] = hlo_build_broadcast(b, hlo_build_convert(b, dot->operands[k], type),
                                     hlo_ints_of(&dims), hlo_ints_of(&places));
  }
  bool is_pred = type == DTYPE_PRED;
  hlo_instr *products =
      hlo_build_binary(b, is_pred ? HLO_AND : HLO_MULTIPLY, factors[0], factors[1]);
  hlo_dims trailing = hlo_dims_range(dot->shape->rank, summed.count);
  hlo_instr *sum = hlo_build_fold(b, is_pred ? HLO_OR : HLO_ADD, products, hlo_ints_of(&trailing));
  return hlo_build_convert(b, sum, dot->shape->type);
}

hlo_instr *lower_product_types(hlo_builder *b, const hlo_instr *product) {
  dtype from = product->operands[0]->shape->type, to = product->shape->type;
  bool is_float = dtype_is(to, DTYPE_FLOAT);
  if (is_float ? target_has_matmul(from, to) : from == to) return NULL;
  dtype sum = !is_float ? to : from == DTYPE_F64 || to == DTYPE_F64 ? DTYPE_F64 : DTYPE_F32;
  /* A bf16 holds any 8-bit float. */
  dtype factor = sum == DTYPE_F32 && dtype_bytes(from) == 1 ? DTYPE_BF16 : sum;
  hlo_instr *operands[] = {hlo_build_convert(b, product->operands[0], factor), NULL};
  operands[1] = hlo_build_convert(b, product->operands[1], factor);
  const hlo_shape *shape = hlo_builder_shape(b, sum, hlo_shape_dims(product->shape));
  return hlo_build_convert(b, hlo_build(b, product->op, shape, operands, 2, &product->attr), to);
}

static hlo_instr *lower_dot(hlo_builder *b, const hlo_instr *dot) {
  dtype from = dot->operands[0]->shape->type, to = dot->shape->type;
  int64_t products = hlo_flops(dot) / 2;
  /* An outer product sums nothing, and a batch of inner products reuses nothing. */
  bool is_matmul = products > dot->shape->count && (products > dot->operands[0]->shape->count ||
                                                    products > dot->operands[1]->shape->count);
  if (!is_matmul || !dtype_is(from, DTYPE_FLOAT) || !dtype_is(to, DTYPE_FLOAT))
    return sum_of_products(b, dot);
  return lower_product_types(b, dot);
}

/* The kernel sorts along the last dimension. */
static hlo_instr *lower_sort(hlo_builder *b, const hlo_instr *sort) {
  int dim = (int)sort->attr.dims.at[0], last = sort->operands[0]->shape->rank - 1,
      count = sort->num_operands;
  if (dim == last) return NULL;
  hlo_instr **arrays = ARENA_ARRAY(b->module->arena, hlo_instr *, count);
  for (int i = 0; i < count; i++) arrays[i] = hlo_build_move_dim(b, sort->operands[i], dim, last);
  hlo_attrs attrs = {sort->attr.callee, .dims = HLO_INTS(last)};
  hlo_instr *sorted = hlo_build(b, HLO_SORT, NULL, arrays, count, &attrs);
  for (int i = 0; i < count; i++)
    arrays[i] = hlo_build_move_dim(b, hlo_build_result(b, sorted, i), last, dim);
  return hlo_build_results(b, arrays, count);
}

static hlo_instr *lower(hlo_builder *b, hlo_instr *instr, void *context) {
  (void)context;
  switch (instr->op) {
    case HLO_CONCATENATE: return lower_concatenate(b, instr);
    case HLO_DOT: return lower_dot(b, instr);
    case HLO_CONVOLUTION: return lower_convolution(b, instr);
    case HLO_FFT: return lower_fft(b, instr);
    case HLO_SORT: return lower_sort(b, instr);
    case HLO_REDUCE: return lower_reduce(b, instr);
    case HLO_REDUCE_WINDOW: return lower_reduce_window(b, instr);
    case HLO_TOPK: return lower_topk(b, instr);
    case HLO_TUPLE_ELEMENT:
      return instr->operands[0]->op == HLO_TUPLE ? instr->operands[0]->operands[instr->attr.index]
                                                 : NULL;
    default: return NULL;
  }
}

meshc_error *passes_lower(hlo_module *module, arena *scratch) {
  hlo_rewrite_module(module, scratch, lower, NULL);
  hlo_rewrite_module(module, scratch, lower, NULL); /* For the loops that top-k has become. */
  return NULL;
}
