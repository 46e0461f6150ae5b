/* Trigonometric functions. An angle is reduced, in f64, to quarter turns and an angle within an
 * eighth of a turn of zero. */
#include <math.h>

#include "codegen/math/parts.h"

/* (sin(r) - r) / r^3 and (cos(r) - 1 + r^2 / 2) / r^4 in r^2, for |r| <= pi / 4 */
static const double sin_f32[] = {-0.166666552, 0.00833217334, -0.000195166213};
static const double sin_f64[] = {-0.16666666666666632,    0.008333333333322309,
                                 -0.00019841269829721649, 2.7557313660998895e-06,
                                 -2.5050753118337469e-08, 1.5896497327408537e-10};
static const double cos_f32[] = {0.0416666456, -0.00138873607, 2.44376733e-05};
static const double cos_f64[] = {0.041666666666666602,   -0.0013888888888873982,
                                 2.4801587289390363e-05, -2.7557314324911889e-07,
                                 2.0875719427343539e-09, -1.1359442722946055e-11};

/* (atan(t) - t) / t^3 in t^2, for |t| <= tan(pi / 8) */
static const double atan_f32[] = {-0.333333155, 0.199984884, -0.142438284, 0.105958457,
                                  -0.0608304443};
static const double atan_f64[] = {-0.333333333333332,   0.19999999999954007,  -0.14285714280240738,
                                  0.11111110785737348,  -0.09090897824611158, 0.07692061421187232,
                                  -0.06663117872247681, 0.05847990249119446,  -0.050397597321537875,
                                  0.03807610136901531,  -0.017919806711497753};

/* pi / 2 in pieces. All but the last have 33 bits, so their multiples are exact below LARGE. */
static const double quarter_turn_f32[] = {0x1.921fb544p+0, 0x1.0b4611a626331p-34};
static const double quarter_turn_f64[] = {0x1.921fb544p+0, 0x1.0b4611a6p-34, 0x1.3198a2ep-69,
                                          0x1.b839a252049c1p-104};
static const double LARGE = 0x1p20;

/* 2 / pi in base 2^64, from the units on. */
static const uint64_t two_over_pi[] = {0,
                                       0xa2f9836e4e441529,
                                       0xfc2757d1f534ddc0,
                                       0xdb6295993c439041,
                                       0xfe5163abdebbc561,
                                       0xb7246e3a424dd2e0,
                                       0x06492eea09d1921c,
                                       0xfe1deb1cb129a73e,
                                       0xe88235f52ebb4484,
                                       0xe99c7026b45f7e41,
                                       0x3991d639835339f4,
                                       0x9c845f8bbdf9283b,
                                       0x1ff897ffde05980f,
                                       0xef2f118b5a0a6d1f,
                                       0x6d367ecf27cb09b7,
                                       0x4f463f669e5fea2d,
                                       0x7527bac7ebe5f17b,
                                       0x3d0739f78a5292ea,
                                       0x6bfb5fb11f8d5d08,
                                       0x56033046fc7b6bab};

typedef struct {
  ssa quarters; /* An i32, of which the two low bits count. */
  ssa angle;
} turns;

/* Three words of two_over_pi from bit `first` on, which lies in one of its first `reach` words. */
static void two_over_pi_window(builder *b, ssa first, int reach, ssa window[3]) {
  ssa words[4], start = op_lshr(b, first, 6);
  for (int i = 0; i < COUNT_OF(words); i++) {
    words[i] = int_of(b->i64, (int64_t)two_over_pi[i]);
    for (int j = 1; j < reach; j++)
      words[i] = op_select(b, op_int_is(b, start, LLVMIntUGE, j),
                           int_of(b->i64, (int64_t)two_over_pi[i + j]), words[i]);
  }
  for (int i = 0; i < 3; i++) window[i] = OP_CALL(b, "llvm.fshl", words[i], words[i + 1], first);
}

/* For a scalar x = m * 2^e >= LARGE. Bits of 2 / pi before the window only add whole turns, and
 * those after it are too small to matter, so m * window is the count of quarter turns modulo 4. */
static turns reduce_large(builder *b, ssa x, int max_exponent) {
  enum { FIRST_BIT_LESS_EXPONENT = 62 - 52 };
  LLVMTypeRef i128 = LLVMIntTypeInContext(b->context, 128);
  ssa bits = op_to_bits(b, x), window[3];
  ssa first = op_offset(b, op_lshr(b, bits, 52), FIRST_BIT_LESS_EXPONENT - 1023);
  two_over_pi_window(b, first, (max_exponent + FIRST_BIT_LESS_EXPONENT) / 64 + 1, window);
  ssa m = op_offset(b, op_mask(b, bits, (INT64_C(1) << 52) - 1), INT64_C(1) << 52);
  for (int i = 0; i < 3; i++)
    window[i] = op_mul(b, op_resize(b, m, i128, false), op_resize(b, window[i], i128, false));
  ssa product =
      op_add(b, op_add(b, op_shl(b, window[0], 64), window[1]), op_lshr(b, window[2], 64));

  /* The two top bits are whole quarters. The signed rest converts exactly, in three pieces. */
  ssa fraction = op_shl(b, product, 2), angle = real_like(x, 0);
  for (int shift = 84; shift >= 0; shift -= 42) {
    ssa piece = op_resize(b, op_ashr(b, fraction, shift), b->i64, true);
    if (shift < 84) piece = op_mask(b, piece, (INT64_C(1) << 42) - 1);
    angle = scale_add(b, op_cast(b, LLVMSIToFP, piece, b->f64), ldexp(1, shift - 128), angle);
  }
  ssa eighths = op_resize(b, op_lshr(b, product, 125), b->i32, false);
  return (turns){op_lshr(b, op_offset(b, eighths, 1), 1), op_times(b, angle, M_PI_2)};
}

/* Moves the variable's lanes down by one, with `last` coming in at the top. */
static void shift_in(builder *b, ssa variable, ssa last) {
  ssa old = variable_get(b, variable);
  int width = width_of(old);
  ssa rest = width == 1 ? old : op_lanes(b, old, 1, width);
  variable_set(b, variable, op_set_lane(b, rest, width - 1, last));
}

/* Large arguments are rare, so their lanes take turns in one scalar loop. */
static turns mend_large_lanes(builder *b, ssa x, turns t, int max_exponent) {
  ssa quarters = variable_of(b, t.quarters), angles = variable_of(b, t.angle);
  region if_any = region_if(b, op_any(b, op_real_is(b, x, LLVMRealOGE, LARGE)));
  ssa arguments = variable_of(b, x);
  loop lanes = loop_open(b, int_of(b->i32, 0), int_of(b->i32, width_of(x)), 1);
  ssa argument = op_lane(b, variable_get(b, arguments), 0);
  ssa is_large = op_and(b, op_real_is(b, argument, LLVMRealOGE, LARGE),
                        op_real_is(b, argument, LLVMRealOLT, INFINITY));
  turns large = reduce_large(b, argument, max_exponent);
  turns small = {op_lane(b, variable_get(b, quarters), 0), op_lane(b, variable_get(b, angles), 0)};
  shift_in(b, arguments, argument);
  shift_in(b, quarters, op_select(b, is_large, large.quarters, small.quarters));
  shift_in(b, angles, op_select(b, is_large, large.angle, small.angle));
  loop_close(b, &lanes);
  region_close(b, if_any);
  return (turns){variable_get(b, quarters), variable_get(b, angles)};
}

static ssa subtract_quarters(builder *b, ssa x, ssa quarters, const double *pieces, int count) {
  for (int i = 0; i < count; i++) x = scale_add(b, quarters, -pieces[i], x);
  return x;
}

static turns reduce(builder *b, ssa magnitude) {
  ssa x = op_resize(b, magnitude, b->f64, false);
  whole_number n = nearest_whole(b, x, M_2_PI);
  turns t = {op_resize(b, n.integer, b->i32, false)};
  t.angle = is_single(magnitude)
                ? subtract_quarters(b, x, n.real, quarter_turn_f32, COUNT_OF(quarter_turn_f32))
                : subtract_quarters(b, x, n.real, quarter_turn_f64, COUNT_OF(quarter_turn_f64));
  t = mend_large_lanes(b, x, t, exponent_bias(magnitude));
  t.angle = op_resize(b, t.angle, lane_type_of(magnitude), false);
  return t;
}

static ssa negate_if(builder *b, ssa condition, ssa x) {
  return op_select(b, condition, op_negate(b, x), x);
}

static ssa has_sign(builder *b, ssa x) { return op_int_is(b, op_to_bits(b, x), LLVMIntSLT, 0); }

/* The sine of `t` and that many more quarter turns. */
static ssa shifted_sin(builder *b, turns t, int quarters) {
  ssa r = t.angle, square = op_mul(b, r, r), quadrant = op_offset(b, t.quarters, quarters);
  ssa sine = op_fma(b, op_mul(b, r, square), POLYNOMIAL(b, square, sin), r);
  ssa cosine = op_fma(b, square, POLYNOMIAL(b, square, cos), real_like(r, -0.5));
  cosine = op_fma(b, square, cosine, real_like(r, 1));
  ssa result = op_select(b, op_int_is(b, op_mask(b, quadrant, 1), LLVMIntNE, 0), cosine, sine);
  return negate_if(b, op_int_is(b, op_mask(b, quadrant, 2), LLVMIntNE, 0), result);
}

ssa math_sin(builder *b, ssa x) {
  ssa sine = shifted_sin(b, reduce(b, op_fabs(b, x)), 0);
  return negate_if(b, has_sign(b, x), sine);
}

ssa math_cos(builder *b, ssa x) { return shifted_sin(b, reduce(b, op_fabs(b, x)), 1); }

ssa math_tan(builder *b, ssa x) {
  turns t = reduce(b, op_fabs(b, x));
  ssa sine = shifted_sin(b, t, 0), tangent = op_div(b, sine, shifted_sin(b, t, 1));
  return negate_if(b, has_sign(b, x), tangent);
}

/* The angle is eighths * pi / 4 + atan(t), for a small t. */
ssa math_atan2(builder *b, ssa y, ssa x) {
  ssa across = op_fabs(b, x), up = op_fabs(b, y), is_steep = op_fcmp(b, LLVMRealOGT, up, across);
  ssa less = op_select(b, is_steep, across, up),
      ratio = op_div(b, less, op_select(b, is_steep, up, across));
  /* Zero over zero is 0 here, and infinity over infinity 1. */
  ssa of_equals = op_cast(b, LLVMUIToFP, op_real_is(b, less, LLVMRealONE, 0), lane_type_of(x));
  ratio = op_select(b, op_fcmp(b, LLVMRealOEQ, up, across), of_equals, ratio);
  ssa is_diagonal = op_real_is(b, ratio, LLVMRealOGT, M_SQRT2 - 1);
  ssa below_one = op_plus(b, ratio, -1);
  ssa t = op_select(b, is_diagonal, op_div(b, below_one, op_plus(b, ratio, 1)), ratio);
  ssa eighths = op_cast(b, LLVMUIToFP, is_diagonal, lane_type_of(x)), is_left = has_sign(b, x);
  eighths = op_select(b, is_steep, op_sub(b, real_like(x, 2), eighths), eighths);
  eighths = op_select(b, is_left, op_sub(b, real_like(x, 4), eighths), eighths);
  t = negate_if(b, op_xor(b, is_steep, is_left), t);

  ssa square = op_mul(b, t, t), polynomial = POLYNOMIAL(b, square, atan);
  double eighth = is_single(x) ? 0x1.921fbp-1 : 0x1.921fb54442d18p-1; /* Its multiples are exact. */
  ssa rest = op_times(b, eighths, is_single(x) ? M_PI_4 - eighth : 0x1.1a62633145c07p-55);
  rest = op_fma(b, op_mul(b, t, square), polynomial, rest);
  return op_copysign(b, op_add(b, scale_add(b, eighths, eighth, t), rest), y);
}
