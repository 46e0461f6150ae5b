/* What the math functions are put together from. */
#pragma once

#include "base/integers.h"
#include "codegen/math/math.h"

static inline bool is_single(ssa x) { return bits_of(x) == 32; }
static inline int mantissa_bits(ssa x) { return is_single(x) ? 23 : 52; }
static inline int exponent_bias(ssa x) { return is_single(x) ? 127 : 1023; }

/* ln 2 in two parts, the first so short that its product with any exponent is exact. */
static inline double ln2_high(ssa x) { return is_single(x) ? 0x1.62e4p-1 : 0x1.62e42fefa4p-1; }
static inline double ln2_low(ssa x) {
  return is_single(x) ? 0x1.7f7d1cf79abcap-20 : -0x1.8432a1b0e2634p-43;
}

/* x * k + z */
static inline ssa scale_add(builder *b, ssa x, double k, ssa z) {
  return op_fma(b, x, real_like(x, k), z);
}

/* Coefficients start with the constant one. */
static inline ssa horner(builder *b, ssa x, const double *coefficients, int count) {
  ssa sum = real_like(x, coefficients[count - 1]);
  for (int i = count - 2; i >= 0; i--) sum = op_fma(b, sum, x, real_like(x, coefficients[i]));
  return sum;
}

/* Evaluates the array name_f32 or name_f64, as suits `x`. */
#define POLYNOMIAL(b, x, name)                                   \
  (is_single(x) ? horner(b, x, name##_f32, COUNT_OF(name##_f32)) \
                : horner(b, x, name##_f64, COUNT_OF(name##_f64)))

typedef struct {
  ssa real, integer;
} whole_number;

/* The whole number nearest x * k, which is small. Adding 1.5 * 2^mantissa_bits rounds the product
 * and leaves it in the low bits of the sum. */
static inline whole_number nearest_whole(builder *b, ssa x, double k) {
  ssa shifter = real_like(x, is_single(x) ? 0x1.8p23 : 0x1.8p52);
  ssa sum = scale_add(b, x, k, shifter);
  return (whole_number){op_sub(b, sum, shifter),
                        op_sub(b, op_to_bits(b, sum), op_to_bits(b, shifter))};
}
