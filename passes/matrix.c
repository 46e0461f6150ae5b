/* Slices, joins and products of batches of matrices. */
#include "passes/matrix.h"

#include "base/integers.h"
#include "hlo/formula.h"

static int row_dim(const hlo_instr *m) { return m->shape->rank - 2; }
static int column_dim(const hlo_instr *m) { return m->shape->rank - 1; }

int64_t matrix_cut(int64_t size) { return ceil_div(size, MATRIX_BLOCK) / 2 * MATRIX_BLOCK; }

hlo_dims matrix_dims(const hlo_instr *model, int64_t height, int64_t width) {
  hlo_dims dims = hlo_dims_copy((hlo_ints){row_dim(model), model->shape->dims});
  hlo_dims_append(&dims, HLO_INTS(height, width));
  return dims;
}

hlo_instr *matrix_rows(hlo_builder *b, hlo_instr *m, int64_t start, int64_t limit) {
  return hlo_build_slice_dim(b, m, row_dim(m), start, limit, 1);
}

hlo_instr *matrix_columns(hlo_builder *b, hlo_instr *m, int64_t start, int64_t limit) {
  return hlo_build_slice_dim(b, m, column_dim(m), start, limit, 1);
}

hlo_instr *matrix_diagonal_block(hlo_builder *b, hlo_instr *m, int64_t start, int64_t limit) {
  return matrix_columns(b, matrix_rows(b, m, start, limit), start, limit);
}

hlo_instr *matrix_above(hlo_builder *b, hlo_instr *top, hlo_instr *bottom) {
  return hlo_build_concatenate(b, (hlo_instr *[]){top, bottom}, 2, row_dim(top));
}

hlo_instr *matrix_beside(hlo_builder *b, hlo_instr *left, hlo_instr *right) {
  return hlo_build_concatenate(b, (hlo_instr *[]){left, right}, 2, column_dim(left));
}

hlo_instr *matrix_row_at(hlo_builder *b, hlo_instr *m, hlo_instr *index) {
  return hlo_build_dynamic_slice_dim(b, m, row_dim(m), index, 1);
}

hlo_instr *matrix_column_at(hlo_builder *b, hlo_instr *m, hlo_instr *index) {
  return hlo_build_dynamic_slice_dim(b, m, column_dim(m), index, 1);
}

hlo_instr *matrix_spread(hlo_builder *b, hlo_instr *m, const hlo_instr *model) {
  hlo_dims places = hlo_dims_range(0, m->shape->rank);
  return hlo_build_broadcast(b, m, hlo_shape_dims(model->shape), hlo_ints_of(&places));
}

hlo_instr *matrix_row_numbers(hlo_builder *b, const hlo_instr *model) {
  return hlo_build_iota(b, DTYPE_S32, hlo_shape_dims(model->shape), row_dim(model));
}

hlo_instr *matrix_column_numbers(hlo_builder *b, const hlo_instr *model) {
  return hlo_build_iota(b, DTYPE_S32, hlo_shape_dims(model->shape), column_dim(model));
}

hlo_instr *matrix_identity_like(hlo_builder *b, const hlo_instr *model) {
  hlo_instr *is_diagonal =
      HLO_FORMULA(b, "i j: i == j", matrix_row_numbers(b, model), matrix_column_numbers(b, model));
  return hlo_build_convert(b, is_diagonal, model->shape->type);
}

hlo_instr *matrix_diagonal(hlo_builder *b, hlo_instr *m) {
  m = matrix_diagonal_block(b, m, 0, min64(matrix_height(m), matrix_width(m)));
  m = HLO_FORMULA(b, "m i j: i == j ? m : 0", m, matrix_row_numbers(b, m),
                  matrix_column_numbers(b, m));
  return hlo_build_fold(b, HLO_ADD, m, HLO_INTS(column_dim(m)));
}

hlo_instr *matrix_transpose(hlo_builder *b, hlo_instr *m) {
  return hlo_build_move_dim(b, m, row_dim(m), column_dim(m));
}

hlo_instr *matrix_adjoint(hlo_builder *b, hlo_instr *m) {
  return HLO_FORMULA(b, "m: conjugate(m)", matrix_transpose(b, m));
}

hlo_instr *matrix_multiply(hlo_builder *b, hlo_instr *left, hlo_instr *right) {
  hlo_dims batch = hlo_dims_range(0, row_dim(left));
  hlo_attrs attrs = {.dot = {{hlo_ints_of(&batch), HLO_INTS(column_dim(left))},
                             {hlo_ints_of(&batch), HLO_INTS(row_dim(right))},
                             HLO_PRECISION_HIGHEST}};
  return hlo_build(b, HLO_DOT, left->shape, (hlo_instr *[]){left, right}, 2, &attrs);
}

hlo_instr *matrix_subtract_product(hlo_builder *b, hlo_instr *from, hlo_instr *left,
                                   hlo_instr *right) {
  return hlo_build_binary(b, HLO_SUBTRACT, from, matrix_multiply(b, left, right));
}
