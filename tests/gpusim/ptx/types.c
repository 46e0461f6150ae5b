/* The table of PTX types, and rounding to any binary floating-point format in any direction. */
#include "tests/gpusim/ptx/types.h"

#include <math.h>
#include <string.h>

static const ptx_type types[] = {
    {"b32", PTX_BITS, 32, 1},        {"b64", PTX_BITS, 64, 1},      {"f32", PTX_FLOAT, 32, 1, 8},
    {"s32", PTX_SIGNED, 32, 1},      {"s64", PTX_SIGNED, 64, 1},    {"u32", PTX_UNSIGNED, 32, 1},
    {"u64", PTX_UNSIGNED, 64, 1},    {"b16", PTX_BITS, 16, 1},      {"s16", PTX_SIGNED, 16, 1},
    {"u16", PTX_UNSIGNED, 16, 1},    {"b8", PTX_BITS, 8, 1},        {"s8", PTX_SIGNED, 8, 1},
    {"u8", PTX_UNSIGNED, 8, 1},      {"pred", PTX_PRED, 1, 1},      {"f64", PTX_FLOAT, 64, 1, 11},
    {"f16", PTX_FLOAT, 16, 1, 5},    {"bf16", PTX_FLOAT, 16, 1, 8}, {"f16x2", PTX_FLOAT, 16, 2, 5},
    {"bf16x2", PTX_FLOAT, 16, 2, 8}, {"s16x2", PTX_SIGNED, 16, 2},  {"u16x2", PTX_UNSIGNED, 16, 2},
};

const ptx_type *ptx_find_type(const char *name) {
  for (size_t i = 0; i < sizeof types / sizeof *types; i++)
    if (!strcmp(types[i].name, name)) return &types[i];
  return NULL;
}

typedef union {
  float value;
  uint32_t bits;
} f32_view;

typedef union {
  double value;
  uint64_t bits;
} f64_view;

static int fraction_bits(const ptx_type *type) { return type->bits - 1 - type->exponent_bits; }
static int bias(const ptx_type *type) { return (1 << (type->exponent_bits - 1)) - 1; }
static uint64_t sign_bit(const ptx_type *type) { return UINT64_C(1) << (type->bits - 1); }
static uint64_t infinity(const ptx_type *type) {
  return sign_bit(type) - (UINT64_C(1) << fraction_bits(type));
}

double ptx_float_value(uint64_t bits, const ptx_type *type) {
  if (type->bits == 64) return (f64_view){.bits = bits}.value;
  if (type->exponent_bits == 8) return (f32_view){.bits = bits << (32 - type->bits)}.value;
  int exponent = (int)(bits >> 10 & 31), fraction = (int)(bits & 1023);
  double size = exponent == 31 ? (fraction ? NAN : INFINITY)
                : exponent     ? ldexp(1024 + fraction, exponent - 25)
                               : ldexp(fraction, -24);
  return bits & sign_bit(type) ? -size : size;
}

/* Rounds significand * 2^scale. */
static uint64_t encode(bool negative, uint64_t significand, int scale, const ptx_type *type,
                       ptx_rounding rounding) {
  uint64_t sign = negative ? sign_bit(type) : 0;
  if (!significand) return sign;
  bool away = rounding == (negative ? PTX_DOWN : PTX_UP);
  int exponent = 63 - __builtin_clzll(significand) + scale;
  if (exponent < 1 - bias(type)) exponent = 1 - bias(type);
  int dropped = exponent - fraction_bits(type) - scale;
  uint64_t kept;
  if (dropped <= 0) {
    kept = significand << -dropped;
  } else {
    __uint128_t unit = (__uint128_t)1 << (dropped > 65 ? 65 : dropped);
    __uint128_t rest = significand & (unit - 1);
    kept = dropped < 64 ? significand >> dropped : 0;
    kept += rounding == PTX_NEAREST ? 2 * rest + (kept & 1) > unit : rest && away;
  }
  /* The leading bit of `kept` carries into the exponent field, which covers subnormals too. */
  uint64_t bits = ((uint64_t)(exponent + bias(type) - 1) << fraction_bits(type)) + kept;
  if (bits >= infinity(type)) bits = infinity(type) - !(rounding == PTX_NEAREST || away);
  return sign | bits;
}

uint64_t ptx_float_bits(double value, const ptx_type *type, ptx_rounding rounding) {
  uint64_t bits = (f64_view){.value = value}.bits;
  if (type->bits == 64) return bits;
  if (isnan(value)) return sign_bit(type) - 1;
  if (type->bits == 32 && rounding == PTX_NEAREST) return (f32_view){.value = (float)value}.bits;
  if (isinf(value)) return (value < 0 ? sign_bit(type) : 0) | infinity(type);
  int exponent = (int)(bits >> 52 & 2047);
  uint64_t significand = ptx_low_bits(bits, 52) | (uint64_t)(exponent != 0) << 52;
  return encode(bits >> 63, significand, (exponent ? exponent : 1) - 1075, type, rounding);
}

uint64_t ptx_integer_to_float(uint64_t value, bool is_signed, const ptx_type *type,
                              ptx_rounding rounding) {
  bool negative = is_signed && (int64_t)value < 0;
  return encode(negative, negative ? -value : value, 0, type, rounding);
}

uint64_t ptx_flush_subnormal(uint64_t bits, const ptx_type *type) {
  return bits & infinity(type) ? bits : bits & sign_bit(type);
}
