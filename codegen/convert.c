/* Conversions, made of integer operations wherever LLVM would call a library. */
#include "codegen/convert.h"

#include <math.h>

/* From the exponent field of an f16 to that of an f32. */
enum { F16_REBIAS = 127 - 15 };

LLVMTypeRef convert_lane_type(builder *b, dtype type) {
  switch (type) {
    case DTYPE_PRED: return b->i1;
    case DTYPE_F32: return b->f32;
    case DTYPE_F64: return b->f64;
    default: return LLVMIntTypeInContext(b->context, 8 * dtype_bytes(type));
  }
}

ssa convert_constant(builder *b, dtype type, const void *element) {
  int64_t bits = 0;
  memcpy(&bits, element, dtype_bytes(type));
  LLVMTypeRef lane = convert_lane_type(b, type);
  return LLVMConstBitCast(int_of(LLVMIntTypeInContext(b->context, type_bits(lane)), bits), lane);
}

/* Adds what makes truncating `dropped` bits round to nearest even. */
static ssa add_rounding_bias(builder *b, ssa bits, int dropped) {
  ssa odd = op_mask(b, op_lshr(b, bits, dropped), 1);
  return op_add(b, op_offset(b, bits, (INT64_C(1) << (dropped - 1)) - 1), odd);
}

static ssa round_natively(builder *b, ssa x, LLVMTypeRef narrow) {
  return op_cast(b, LLVMBitCast, op_cast(b, LLVMFPTrunc, x, narrow), b->i16);
}

static ssa bf16_to_f32(builder *b, ssa x) {
  return op_from_bits(b, op_shl(b, op_resize(b, x, b->i32, false), 16));
}

static ssa bf16_from_f32(builder *b, ssa x) {
  if (b->is_gpu) return round_natively(b, x, LLVMBFloatTypeInContext(b->context));
  ssa rounded = add_rounding_bias(b, op_to_bits(b, x), 16);
  rounded = op_select(b, op_is_nan(b, x), int_like(rounded, 0x7fc00000), rounded);
  return op_resize(b, op_lshr(b, rounded, 16), b->i16, false);
}

static ssa f16_to_f32(builder *b, ssa x) {
  if (b->has_f16)
    return op_resize(b, op_cast(b, LLVMBitCast, x, LLVMHalfTypeInContext(b->context)), b->f32, 0);
  ssa bits = op_resize(b, x, b->i32, true);
  ssa moved = op_shl(b, op_mask(b, bits, 0x7fff), 13);
  ssa normal = op_from_bits(b, op_offset(b, moved, F16_REBIAS << 23));
  ssa denormal = op_times(b, op_cast(b, LLVMSIToFP, moved, b->f32), 0x1p-37);
  ssa finite = op_select(b, op_int_is(b, moved, LLVMIntSLT, 0x400 << 13), denormal, normal);
  ssa special = op_from_bits(b, op_or(b, moved, int_like(moved, 0x7f800000)));
  ssa magnitude = op_select(b, op_int_is(b, moved, LLVMIntSGE, 0x7c00 << 13), special, finite);
  return op_copysign(b, magnitude, op_from_bits(b, bits));
}

static ssa f16_from_f32(builder *b, ssa x) {
  if (b->has_f16) return round_natively(b, x, LLVMHalfTypeInContext(b->context));
  ssa magnitude = op_fabs(b, x);
  ssa rebiased = op_offset(b, op_to_bits(b, magnitude), -(F16_REBIAS << 23));
  ssa bits = op_lshr(b, add_rounding_bias(b, rebiased, 13), 13);
  /* The last place of 0.5 is that of an f16 denormal, so this sum does the rounding. */
  ssa denormal = op_mask(b, op_to_bits(b, op_plus(b, magnitude, 0.5)), 0x7ff);
  bits = op_select(b, op_real_is(b, magnitude, LLVMRealOLT, 0x1p-14), denormal, bits);
  bits = op_select(b, op_real_is(b, magnitude, LLVMRealOGE, 0x1p16), int_like(bits, 0x7c00), bits);
  bits = op_select(b, op_is_nan(b, x), int_like(bits, 0x7e00), bits);
  ssa sign = op_mask(b, op_lshr(b, op_to_bits(b, x), 16), 0x8000);
  return op_resize(b, op_or(b, bits, sign), b->i16, false);
}

/* Rounds an inexact f64 to the odd one of its f32 neighbours. Rounding that to 16 bits gives the
 * same as rounding the f64 would. */
static ssa round_to_odd_f32(builder *b, ssa x) {
  ssa nearest = op_resize(b, x, b->f32, false), back = op_resize(b, nearest, b->f64, false);
  ssa overshot = op_fcmp(b, LLVMRealOGT, op_fabs(b, back), op_fabs(b, x));
  ssa truncated = op_sub(b, op_to_bits(b, nearest), op_resize(b, overshot, b->i32, false));
  ssa inexact = op_resize(b, op_fcmp(b, LLVMRealONE, back, x), b->i32, false);
  return op_from_bits(b, op_or(b, truncated, inexact));
}

static ssa saturate_to_integer(builder *b, ssa x, dtype to) {
  LLVMTypeRef lane = convert_lane_type(b, to);
  bool is_signed = dtype_is(to, DTYPE_SIGNED);
  double limit = ldexp(1, type_bits(lane) - is_signed), lowest = is_signed ? -limit : 0;
  ssa result = op_cast(b, is_signed ? LLVMFPToSI : LLVMFPToUI, x, lane);
  ssa too_high = op_real_is(b, x, LLVMRealOGE, limit);
  result = op_select(b, too_high, int_of(lane, scalar_highest(to).i), result);
  ssa too_low = op_real_is(b, x, LLVMRealOLE, lowest);
  result = op_select(b, too_low, int_of(lane, scalar_lowest(to).i), result);
  return op_select(b, op_is_nan(b, x), int_of(lane, 0), result);
}

ssa convert(builder *b, ssa x, dtype from, dtype to) {
  if (from == to) return x;
  if (from == DTYPE_BF16) return convert(b, bf16_to_f32(b, x), DTYPE_F32, to);
  if (from == DTYPE_F16) return convert(b, f16_to_f32(b, x), DTYPE_F32, to);
  if (to == DTYPE_BF16 || to == DTYPE_F16) {
    x = from == DTYPE_F64 ? round_to_odd_f32(b, x) : convert(b, x, from, DTYPE_F32);
    return to == DTYPE_BF16 ? bf16_from_f32(b, x) : f16_from_f32(b, x);
  }
  bool from_float = dtype_is(from, DTYPE_FLOAT), is_signed = dtype_is(from, DTYPE_SIGNED);
  if (to == DTYPE_PRED)
    return from_float ? op_real_is(b, x, LLVMRealUNE, 0) : op_int_is(b, x, LLVMIntNE, 0);
  LLVMTypeRef lane = convert_lane_type(b, to);
  if (from_float == dtype_is(to, DTYPE_FLOAT)) return op_resize(b, x, lane, is_signed);
  if (from_float) return saturate_to_integer(b, x, to);
  return op_cast(b, is_signed ? LLVMSIToFP : LLVMUIToFP, x, lane);
}

static int mantissa_bits_of(dtype type) {
  return type == DTYPE_BF16 ? 7 : type == DTYPE_F16 ? 10 : type == DTYPE_F32 ? 23 : 52;
}

ssa convert_reduce_precision(builder *b, ssa x, dtype type, int64_t exponent_bits,
                             int64_t mantissa_bits) {
  int own_mantissa = mantissa_bits_of(type), own_exponent = bits_of(x) - 1 - own_mantissa;
  int64_t infinity = ((INT64_C(1) << own_exponent) - 1) << own_mantissa;
  int64_t magnitude_mask = INT64_MAX >> (64 - bits_of(x));
  ssa original = is_real(x) ? op_to_bits(b, x) : x;
  ssa bits = op_mask(b, original, magnitude_mask);
  ssa is_nan = op_int_is(b, bits, LLVMIntUGT, infinity);
  if (mantissa_bits < own_mantissa) {
    int dropped = own_mantissa - (int)mantissa_bits;
    bits = op_mask(b, add_rounding_bias(b, bits, dropped), -(INT64_C(1) << dropped));
  }
  if (exponent_bits < own_exponent) {
    int64_t own_bias = (INT64_C(1) << (own_exponent - 1)) - 1;
    int64_t bias = (INT64_C(1) << (exponent_bits - 1)) - 1;
    ssa exponent = op_lshr(b, bits, own_mantissa);
    ssa overflows = op_int_is(b, exponent, LLVMIntUGT, own_bias + bias);
    ssa underflows = op_int_is(b, exponent, LLVMIntULE, own_bias - bias);
    bits = op_select(b, overflows, int_like(bits, infinity), bits);
    bits = op_select(b, underflows, int_like(bits, 0), bits);
  }
  bits = op_select(b, is_nan, original, op_or(b, bits, op_mask(b, original, ~magnitude_mask)));
  return is_real(x) ? op_from_bits(b, bits) : bits;
}
