/* How elements are held in registers, and conversions between their types.
 *
 * A pred is an i1. An f16 or bf16 is the i16 with its bits, so that moving it changes nothing; it
 * is widened for each op and rounded after it. */
#pragma once

#include "codegen/ops.h"

LLVMTypeRef convert_lane_type(builder *b, dtype type);
ssa convert_constant(builder *b, dtype type, const void *element);

/* The type that arithmetic is done in: f32 for the 16-bit floats, else the type itself. */
static inline dtype convert_wide_type(dtype type) {
  return type == DTYPE_F16 || type == DTYPE_BF16 ? DTYPE_F32 : type;
}

/* Floats round to nearest even. They become integers by truncation and saturation, and NaN
 * becomes 0. */
ssa convert(builder *b, ssa x, dtype from, dtype to);

static inline ssa convert_widen(builder *b, ssa x, dtype type) {
  return convert(b, x, type, convert_wide_type(type));
}
static inline ssa convert_narrow(builder *b, ssa x, dtype type) {
  return convert(b, x, convert_wide_type(type), type);
}

/* Rounds to a format with fewer bits, and no denormals, keeping the type. */
ssa convert_reduce_precision(builder *b, ssa x, dtype type, int64_t exponent_bits,
                             int64_t mantissa_bits);
