/* What the back ends' row and column kernels have in common. */
#include "codegen/reduction.h"

#include "base/integers.h"
#include "codegen/convert.h"
#include "codegen/elementwise.h"
#include "hlo/query.h"

static ssa *new_partial(const reduction *r) { return ARENA_ARRAY(r->e->b->arena, ssa, r->count); }

static dtype operand_type(const reduction *r, int i) { return r->instr->operands[i]->shape->type; }

static dtype partial_type(const reduction *r, int i) {
  return r->folding_op == HLO_NUM_OPS ? operand_type(r, i) : convert_wide_type(operand_type(r, i));
}

/* The elements of the operands from `first` on, as a partial result. */
static ssa *operand_elements(const reduction *r, int first, affine position, int width) {
  builder *b = r->e->b;
  ssa *partial = new_partial(r);
  for (int i = 0; i < r->count; i++) {
    ssa x = element(r->e, r->instr->operands[first + i], position);
    partial[i] = op_splat(b, convert(b, x, operand_type(r, i), partial_type(r, i)), width);
  }
  return partial;
}

reduction reduction_start(emitter *e, const hlo_instr *reduce, int width) {
  reduction r = {e, reduce, reduce->num_operands / 2, hlo_folding_op(reduce->attr.callee)};
  r.variables = operand_elements(&r, r.count, affine_constant(0), width);
  for (int i = 0; i < r.count; i++) r.variables[i] = variable_of(e->b, r.variables[i]);
  return r;
}

ssa *reduction_get(const reduction *r) {
  ssa *partial = new_partial(r);
  for (int i = 0; i < r->count; i++) partial[i] = variable_get(r->e->b, r->variables[i]);
  return partial;
}

void reduction_set(const reduction *r, const ssa *partial) {
  for (int i = 0; i < r->count; i++) variable_set(r->e->b, r->variables[i], partial[i]);
}

ssa *reduction_combine(const reduction *r, const ssa *x, const ssa *y) {
  builder *b = r->e->b;
  ssa *arguments = ARENA_ARRAY(b->arena, ssa, 2 * (size_t)r->count), *result = new_partial(r);
  for (int i = 0; i < r->count; i++) {
    arguments[i] = x[i];
    arguments[r->count + i] = y[i];
  }
  if (r->folding_op != HLO_NUM_OPS) {
    result[0] = elementwise_arithmetic(b, r->folding_op, partial_type(r, 0), arguments);
    return result;
  }
  const ssa *applied = elementwise_apply(b, r->instr->attr.callee, arguments);
  for (int i = 0; i < r->count; i++) result[i] = op_splat(b, applied[i], width_of(x[i]));
  return result;
}

static ssa *some_lanes(const reduction *r, const ssa *partial, int first, int width) {
  ssa *lanes = new_partial(r);
  for (int i = 0; i < r->count; i++) lanes[i] = op_lanes(r->e->b, partial[i], first, width);
  return lanes;
}

void reduction_add(const reduction *r, affine position) {
  builder *b = r->e->b;
  int used = affine_width(position);
  ssa *elements = operand_elements(r, 0, position, used), *before = reduction_get(r);
  ssa *after = reduction_combine(r, some_lanes(r, before, 0, used), elements);
  int width = width_of(before[0]), lanes[MAX_WIDTH];
  for (int i = 0; i < width; i++) lanes[i] = i < used ? i : width + i;
  for (int i = 0; i < r->count && used < width; i++)
    after[i] = op_shuffle(b, op_lanes(b, after[i], 0, width), before[i], lanes, width);
  reduction_set(r, after);
}

ssa *reduction_fold_lanes(const reduction *r, ssa *partial) {
  for (int half = width_of(partial[0]) / 2; half >= 1; half /= 2)
    partial =
        reduction_combine(r, some_lanes(r, partial, 0, half), some_lanes(r, partial, half, half));
  return partial;
}

void reduction_finish(const reduction *r, const ssa *result) {
  ssa *leaves = new_partial(r);
  for (int i = 0; i < r->count; i++)
    leaves[i] = convert(r->e->b, result[i], partial_type(r, i), operand_type(r, i));
  element_pin(r->e, r->instr, leaves);
}

ssa *reduction_load(const reduction *r, const array *arrays, affine index) {
  ssa *partial = new_partial(r);
  for (int i = 0; i < r->count; i++) partial[i] = array_load(r->e->b, &arrays[i], index);
  return partial;
}

void reduction_store(const reduction *r, const array *arrays, affine index, const ssa *partial) {
  for (int i = 0; i < r->count; i++) array_store(r->e->b, &arrays[i], index, partial[i]);
}

row_passes reduction_row_passes(arena *a, const kernel *k) {
  row_passes passes = {ARENA_NEW(a, row_pass), .capacity = 1};
  map passes_needed = {0}; /* From a member to how many passes must end before it is known. */
  VEC_FOR_EACH(member, &k->members) {
    hlo_instr *instr = *member;
    int *needed = ARENA_NEW(a, int);
    for (int i = 0; i < instr->num_operands; i++) {
      const int *theirs = map_get(&passes_needed, (void *)&instr->operands[i], sizeof(void *));
      if (theirs && *theirs > *needed) *needed = *theirs;
    }
    *map_slot(a, &passes_needed, (void *)member, sizeof(void *)) = needed;
    if (instr->op != HLO_REDUCE) continue;
    if (*needed == passes.count) VEC_PUSH(a, &passes, (row_pass){0});
    row_pass *pass = &passes.at[(*needed)++];
    VEC_PUSH(a, &pass->reduces, instr);
    for (int i = 0; i < instr->num_operands / 2; i++)
      VEC_PUSH(a, &pass->operands, instr->operands[i]);
  }
  return passes;
}

hlo_instr_vec reduction_full_outputs(arena *a, const kernel *k) {
  hlo_instr_vec full = {0};
  VEC_FOR_EACH(output, &k->outputs)
    if ((*output)->shape->count > k->rows) VEC_PUSH(a, &full, *output);
  return full;
}

column_layout reduction_column_layout(emitter *e) {
  const hlo_instr *hero = e->kernel->hero;
  const hlo_shape *shape = hero->operands[0]->shape;
  hlo_dims strides = hlo_shape_strides(shape);
  column_layout layout = {0};
  for (int d = 0; d < shape->rank; d++)
    view_add(hlo_ints_find(hero->attr.dims, d) < 0 ? &layout.kept : &layout.reduced, shape->dims[d],
             strides.at[d]);
  int kept = layout.kept.sizes.count;
  layout.run = element_run(e, hero->operands, hero->num_operands / 2,
                           kept ? layout.kept.sizes.at[kept - 1] : 1);
  return layout;
}
