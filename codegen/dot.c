/* Reads the strides off a dot's dimension numbers. */
#include "codegen/dot.h"

#include "hlo/query.h"

static dot_operand operand_layout(const hlo_instr *dot, int operand, const hlo_dot_side *side) {
  const hlo_shape *shape = dot->operands[operand]->shape;
  hlo_dims strides = hlo_shape_strides(shape);
  int64_t free = hlo_dot_free_dims(dot, operand).at[0];
  dot_operand layout = {.type = shape->type,
                        .size = shape->dims[free],
                        .free_stride = strides.at[free],
                        .summed_stride = strides.at[side->summed.at[0]]};
  for (int i = 0; i < side->batch.count; i++)
    view_add(&layout.batch, shape->dims[side->batch.at[i]], strides.at[side->batch.at[i]]);
  return layout;
}

dot_layout dot_layout_of(const hlo_instr *dot) {
  dot_layout layout = {.lhs = operand_layout(dot, 0, &dot->attr.dot.lhs),
                       .rhs = operand_layout(dot, 1, &dot->attr.dot.rhs),
                       .depth = dot->operands[0]->shape->dims[dot->attr.dot.lhs.summed.at[0]],
                       .result_type = dot->shape->type};
  layout.batch = view_count(&layout.lhs.batch);
  return layout;
}
