/* Logarithms, and powers by way of a logarithm with extra precision.
 *
 * With x = 2^e * (1 + f) and s = f / (2 + f), ln(x) = e * ln(2) + 2 * atanh(s). */
#include <math.h>

#include "codegen/math/parts.h"

/* (2 * atanh(s) - 2 * s) / s^3 in s^2, for 1 + f between sqrt(1/2) and sqrt(2) */
static const double atanh_f32[] = {0.666667759, 0.399774373, 0.298747182};
static const double atanh_f64[] = {0.66666666666667351, 0.39999999999406732, 0.28571428744309207,
                                   0.22222198360984888, 0.18183576095486764, 0.15313731338415207,
                                   0.14799317241717955};

typedef struct {
  ssa e, f;
} log_parts;

/* `x` is positive and finite. */
static log_parts split_log(builder *b, ssa x) {
  int mantissa = mantissa_bits(x);
  ssa is_denormal = op_real_is(b, x, LLVMRealOLT, ldexp(1, 1 - exponent_bias(x)));
  ssa bits = op_to_bits(b, op_select(b, is_denormal, op_times(b, x, ldexp(1, mantissa)), x));
  ssa above_least = op_sub(b, bits, op_to_bits(b, real_like(x, M_SQRT1_2)));
  ssa exponent = op_ashr(b, above_least, mantissa);
  ssa reduced = op_from_bits(b, op_sub(b, bits, op_shl(b, exponent, mantissa)));
  ssa e = op_cast(b, LLVMSIToFP, op_resize(b, exponent, b->i32, true), lane_type_of(x));
  return (log_parts){op_select(b, is_denormal, op_plus(b, e, -mantissa), e),
                     op_plus(b, reduced, -1)};
}

/* Gives `result` where x is positive and finite, and the logarithm elsewhere. */
static ssa log_edges(builder *b, ssa x, ssa result) {
  result = op_select(b, op_real_is(b, x, LLVMRealOEQ, INFINITY), x, result);
  result = op_select(b, op_real_is(b, x, LLVMRealOEQ, 0), real_like(x, -INFINITY), result);
  return op_select(b, op_real_is(b, x, LLVMRealULT, 0), real_like(x, NAN), result);
}

/* ln(x) + tail. Since 2 * s = f - h + s * h with h = f^2 / 2, the exact f can lead the sum, and the
 * error of s hardly counts. */
static ssa log_plus(builder *b, ssa x, ssa tail) {
  log_parts p = split_log(b, x);
  ssa s = op_div(b, p.f, op_plus(b, p.f, 2)), square = op_mul(b, s, s);
  ssa h = op_mul(b, op_times(b, p.f, 0.5), p.f);
  ssa small = op_fma(b, s, op_fma(b, square, POLYNOMIAL(b, square, atanh), h),
                     scale_add(b, p.e, ln2_low(x), tail));
  return log_edges(b, x, scale_add(b, p.e, ln2_high(x), op_add(b, p.f, op_sub(b, small, h))));
}

ssa math_log(builder *b, ssa x) { return log_plus(b, x, real_like(x, -0.0)); }

/* A number with twice the precision: `low` is what rounding to `high` left out. */
typedef struct {
  ssa high, low;
} extended;

static extended exact_sum(builder *b, ssa x, ssa y) {
  ssa sum = op_add(b, x, y), y_part = op_sub(b, sum, x);
  return (extended){sum, op_add(b, op_sub(b, x, op_sub(b, sum, y_part)), op_sub(b, y, y_part))};
}

ssa math_log1p(builder *b, ssa x) {
  extended sum = exact_sum(b, x, real_like(x, 1));
  ssa result = log_plus(b, sum.high, op_div(b, sum.low, sum.high));
  return op_select(b, op_real_is(b, x, LLVMRealOEQ, 0), x, result);
}

/* An f64 as two numbers of 26 and 27 bits. */
static extended halves(builder *b, ssa x) {
  ssa high = op_from_bits(b, op_mask(b, op_to_bits(b, x), -(INT64_C(1) << 27)));
  return (extended){high, op_sub(b, x, high)};
}

static extended exact_product(builder *b, ssa x, ssa y) {
  ssa product = op_mul(b, x, y), error = op_negate(b, product);
  if (b->has_fma) return (extended){product, op_fma(b, x, y, error)};
  extended p = halves(b, x), q = halves(b, y);
  error = op_fma(b, p.high, q.low, op_fma(b, p.high, q.high, error));
  return (extended){product, op_fma(b, p.low, q.low, op_fma(b, p.low, q.high, error))};
}

static extended extended_product(builder *b, extended x, extended y) {
  extended product = exact_product(b, x.high, y.high);
  product.low = op_fma(b, x.high, y.low, op_fma(b, x.low, y.high, product.low));
  return product;
}

static extended extended_sum(builder *b, extended x, extended y) {
  extended sum = exact_sum(b, x.high, y.high);
  return exact_sum(b, sum.high, op_add(b, sum.low, op_add(b, x.low, y.low)));
}

/* Of an f64, to about 64 bits, by the Taylor series of atanh. */
static extended extended_log(builder *b, ssa x) {
  log_parts p = split_log(b, x);
  extended divisor = exact_sum(b, p.f, real_like(x, 2));
  extended s = {op_div(b, p.f, divisor.high), real_like(x, 0)};
  extended back = extended_product(b, s, divisor);
  s.low = op_div(b, op_sub(b, op_sub(b, p.f, back.high), back.low), divisor.high);

  double later_terms[12];
  for (int i = 0; i < COUNT_OF(later_terms); i++) later_terms[i] = 2.0 / (2 * i + 5);
  extended square = extended_product(b, s, s);
  ssa rest = op_mul(b, square.high, horner(b, square.high, later_terms, COUNT_OF(later_terms)));
  extended two_thirds = {real_like(x, 0x1.5555555555555p-1), real_like(x, 0x1.5555555555555p-55)};
  extended series = extended_sum(b, two_thirds, (extended){rest, real_like(x, 0)});
  series = extended_product(b, series, extended_product(b, square, s));
  series = extended_sum(b, series, (extended){op_times(b, s.high, 2), op_times(b, s.low, 2)});
  return extended_sum(b, series,
                      (extended){op_times(b, p.e, ln2_high(x)), op_times(b, p.e, ln2_low(x))});
}

/* For x >= 0 or NaN. */
static ssa positive_pow(builder *b, ssa x, ssa y) {
  if (is_single(x)) {
    ssa log = math_log(b, op_resize(b, x, b->f64, false));
    return op_resize(b, math_exp(b, op_mul(b, log, op_resize(b, y, b->f64, false))), b->f32, false);
  }
  ssa zero = real_like(x, 0);
  extended log = extended_log(b, x);
  log.high = log_edges(b, x, log.high);
  extended product = extended_product(b, log, (extended){y, zero});
  ssa is_in_range = op_real_is(b, op_fabs(b, product.high), LLVMRealOLT, 750);
  return math_exp_of_sum(b, product.high, op_select(b, is_in_range, product.low, zero));
}

static ssa is_whole(builder *b, ssa x) { return op_fcmp(b, LLVMRealOEQ, math_round_even(b, x), x); }

ssa math_pow(builder *b, ssa x, ssa y) {
  ssa magnitude = op_fabs(b, x), one = real_like(x, 1);
  ssa result = positive_pow(b, magnitude, y);
  ssa y_is_whole = is_whole(b, y);
  ssa is_unit = op_and(b, op_real_is(b, magnitude, LLVMRealOEQ, 1), y_is_whole);
  result = op_select(b, is_unit, one, result);

  ssa y_is_odd = op_and(b, y_is_whole, op_not(b, is_whole(b, op_times(b, y, 0.5))));
  result = op_select(b, y_is_odd, op_copysign(b, result, x), result);
  ssa is_negative =
      op_and(b, op_real_is(b, x, LLVMRealOLT, 0), op_real_is(b, x, LLVMRealOGT, -INFINITY));
  result = op_select(b, op_and(b, is_negative, op_not(b, y_is_whole)), real_like(x, NAN), result);
  ssa is_one = op_or(b, op_real_is(b, x, LLVMRealOEQ, 1), op_real_is(b, y, LLVMRealOEQ, 0));
  return op_select(b, is_one, one, result);
}

/* One step of Newton's method squares the error that the logarithm leaves. */
ssa math_cbrt(builder *b, ssa x) {
  ssa magnitude = op_fabs(b, x), guess = math_exp(b, op_times(b, math_log(b, magnitude), 1.0 / 3));
  ssa shortfall = op_sub(b, op_div(b, magnitude, op_mul(b, guess, guess)), guess);
  ssa root = op_copysign(b, scale_add(b, shortfall, 1.0 / 3, guess), x);
  return op_select(b, op_is_nan(b, root), x, root); /* Zeros and infinities. */
}
