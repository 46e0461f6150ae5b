/* A matmul kernel's dot as a batch of strided matrices. The result is dense: [batch, m, n]. */
#pragma once

#include "codegen/affine.h"
#include "hlo/ir.h"

typedef struct {
  dtype type;
  view batch;
  int64_t size; /* m or n */
  int64_t free_stride, summed_stride;
} dot_operand;

typedef struct {
  dot_operand lhs, rhs;
  int64_t batch, depth;
  dtype result_type;
} dot_layout;

dot_layout dot_layout_of(const hlo_instr *dot);
