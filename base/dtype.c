/* The table of element types, and conversions of single elements. Hosts are little-endian. */
#include "base/dtype.h"

#include <math.h>

static const struct {
  const char *name, *safetensors_name;
  int bytes;
  dtype_class class;
} types[DTYPE_LIMIT] = {
#define DTYPE(id, number, name, safetensors_name, bytes, class) \
  [DTYPE_##id] = {name, safetensors_name, bytes, class},
#include "base/dtypes.def"
#undef DTYPE
};

dtype dtype_from_number(int64_t number) {
  return number > 0 && number < DTYPE_LIMIT && types[number].name ? (dtype)number : DTYPE_NONE;
}

static dtype find(const char *name, const char *(*name_of)(dtype)) {
  for (dtype type = 0; type < DTYPE_LIMIT; type++)
    if (name_of(type) && strcmp(name_of(type), name) == 0) return type;
  return DTYPE_NONE;
}

dtype dtype_from_name(const char *name) { return find(name, dtype_name); }
dtype dtype_from_safetensors_name(const char *name) { return find(name, dtype_safetensors_name); }
const char *dtype_name(dtype type) { return types[type].name; }
const char *dtype_safetensors_name(dtype type) { return types[type].safetensors_name; }
int dtype_bytes(dtype type) { return types[type].bytes; }
bool dtype_is(dtype type, unsigned classes) { return types[type].class & classes; }

/* Rounds once, straight from the double, to a 16-bit format with this many fraction bits. */
static uint16_t narrow_float(double value, int fraction_bits) {
  int bias = (1 << (14 - fraction_bits)) - 1;
  int infinity = 0x7fff >> fraction_bits << fraction_bits;
  int sign = signbit(value) ? 0x8000 : 0;
  if (isnan(value)) return (uint16_t)(sign | infinity | 1 << (fraction_bits - 1));
  int exponent = value == 0 ? 1 - bias : ilogb(value);
  if (exponent > bias) return (uint16_t)(sign | infinity);
  if (exponent < 1 - bias) exponent = 1 - bias;
  /* The leading bit, and any carry from rounding, add themselves to the exponent field. */
  int significand = (int)nearbyint(ldexp(fabs(value), fraction_bits - exponent));
  return (uint16_t)(sign | (((exponent + bias - 1) << fraction_bits) + significand));
}

uint16_t f16_from_double(double value) { return narrow_float(value, 10); }
uint16_t bf16_from_double(double value) { return narrow_float(value, 7); }

double f16_to_double(uint16_t bits) {
  int exponent = bits >> 10 & 31, fraction = bits & 1023;
  double magnitude = exponent == 31  ? (fraction ? NAN : INFINITY)
                     : exponent == 0 ? ldexp(fraction, -24)
                                     : ldexp(fraction + 1024, exponent - 25);
  return bits & 0x8000 ? -magnitude : magnitude;
}

scalar scalar_load(dtype type, const void *elements, int64_t index) {
  int bytes = dtype_bytes(type), unused_bits = 64 - 8 * bytes;
  scalar value = {.u = 0};
  memcpy(&value, (const char *)elements + index * bytes, bytes);
  if (dtype_is(type, DTYPE_SIGNED)) value.i = (int64_t)(value.u << unused_bits) >> unused_bits;
  if (type == DTYPE_F16) value.f = f16_to_double((uint16_t)value.u);
  if (type == DTYPE_BF16) value.f = bf16_to_float((uint16_t)value.u);
  if (type == DTYPE_F32) {
    float narrow;
    memcpy(&narrow, &value, sizeof narrow);
    value.f = narrow;
  }
  return value;
}

void scalar_store(dtype type, void *elements, int64_t index, scalar value) {
  if (type == DTYPE_F16) value.u = f16_from_double(value.f);
  if (type == DTYPE_BF16) value.u = bf16_from_double(value.f);
  if (type == DTYPE_F32) {
    float narrow = (float)value.f;
    memcpy(&value, &narrow, sizeof narrow);
  }
  memcpy((char *)elements + index * dtype_bytes(type), &value, dtype_bytes(type));
}

scalar scalar_lowest(dtype type) {
  if (dtype_is(type, DTYPE_FLOAT)) return (scalar){.f = -INFINITY};
  return (scalar){.u = dtype_is(type, DTYPE_SIGNED) ? ~scalar_highest(type).u : 0};
}

scalar scalar_highest(dtype type) {
  if (dtype_is(type, DTYPE_FLOAT)) return (scalar){.f = INFINITY};
  if (type == DTYPE_PRED) return (scalar){.u = 1};
  return (scalar){.u = UINT64_MAX >> (64 - 8 * dtype_bytes(type) + dtype_is(type, DTYPE_SIGNED))};
}
