/* Building blocks of the factorizations. A matrix is the last two dimensions of an array, real or
 * complex, and the dimensions before those are a batch. */
#pragma once

#include "hlo/builder.h"

/* Up to this size a matrix is worked on a column at a time. A larger one is cut in two, so that
 * matmuls do nearly all of the work. */
enum { MATRIX_BLOCK = 64 };

static inline int64_t matrix_height(const hlo_instr *m) {
  return m->shape->dims[m->shape->rank - 2];
}
static inline int64_t matrix_width(const hlo_instr *m) {
  return m->shape->dims[m->shape->rank - 1];
}

/* Where to cut `size`, which is over a block: near the middle, and between blocks. */
int64_t matrix_cut(int64_t size);

/* The dimensions of another matrix in the same batch. */
hlo_dims matrix_dims(const hlo_instr *model, int64_t height, int64_t width);

hlo_instr *matrix_rows(hlo_builder *b, hlo_instr *m, int64_t start, int64_t limit);
hlo_instr *matrix_columns(hlo_builder *b, hlo_instr *m, int64_t start, int64_t limit);
hlo_instr *matrix_diagonal_block(hlo_builder *b, hlo_instr *m, int64_t start, int64_t limit);
hlo_instr *matrix_above(hlo_builder *b, hlo_instr *top, hlo_instr *bottom);
hlo_instr *matrix_beside(hlo_builder *b, hlo_instr *left, hlo_instr *right);

/* One row or column, as a matrix, at an index that is computed. */
hlo_instr *matrix_row_at(hlo_builder *b, hlo_instr *m, hlo_instr *index);
hlo_instr *matrix_column_at(hlo_builder *b, hlo_instr *m, hlo_instr *index);

/* Repeats `m` along its dimensions of size 1, to the dimensions of `model`. */
hlo_instr *matrix_spread(hlo_builder *b, hlo_instr *m, const hlo_instr *model);

/* Each element's row or column, as an s32. */
hlo_instr *matrix_row_numbers(hlo_builder *b, const hlo_instr *model);
hlo_instr *matrix_column_numbers(hlo_builder *b, const hlo_instr *model);
hlo_instr *matrix_identity_like(hlo_builder *b, const hlo_instr *model);

/* As a vector. */
hlo_instr *matrix_diagonal(hlo_builder *b, hlo_instr *m);

hlo_instr *matrix_transpose(hlo_builder *b, hlo_instr *m);
hlo_instr *matrix_adjoint(hlo_builder *b, hlo_instr *m);

/* At the highest precision. */
hlo_instr *matrix_multiply(hlo_builder *b, hlo_instr *left, hlo_instr *right);

/* from - left * right */
hlo_instr *matrix_subtract_product(hlo_builder *b, hlo_instr *from, hlo_instr *left,
                                   hlo_instr *right);

/* The x for which lower * x = right. Only the lower triangle is read. */
hlo_instr *matrix_solve_lower(hlo_builder *b, hlo_instr *lower, hlo_instr *right,
                              bool has_unit_diagonal);
