/* The table of element types, and conversions of single elements. Hosts are little-endian. */
#include "base/dtype.h"

#include <math.h>

static const struct {
  const char *name, *safetensors_name;
  int bits;
  dtype_class class;
  float_format format;
} types[DTYPE_LIMIT] = {
#define DTYPE(id, number, name, safetensors_name, bits, class, ...) \
  [DTYPE_##id] = {name, safetensors_name, bits, class, __VA_OPT__({__VA_ARGS__})},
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
int dtype_bytes(dtype type) { return (types[type].bits + 7) / 8; }
int dtype_bits(dtype type) { return types[type].bits; }
float_format dtype_format(dtype type) { return types[type].format; }
bool dtype_is(dtype type, unsigned classes) { return types[type].class & classes; }

dtype dtype_part(dtype type) {
  if (type == DTYPE_C64) return DTYPE_F32;
  return type == DTYPE_C128 ? DTYPE_F64 : type;
}

dtype dtype_widened(dtype type) {
  return dtype_is(type, DTYPE_FLOAT) && dtype_bits(type) < 32 ? DTYPE_F32 : type;
}

static unsigned sign_bit(dtype type) { return 1U << (dtype_bits(type) - 1); }

unsigned float_largest_bits(dtype type) {
  float_format format = dtype_format(type);
  unsigned all_ones = sign_bit(type) - 1;
  if (format.specials == FLOAT_IEEE) return all_ones - (1U << format.fraction_bits);
  return all_ones - (format.specials == FLOAT_FINITE);
}

/* Rounds once, straight from the double. */
uint16_t float_to_bits(dtype type, double value) {
  float_format format = dtype_format(type);
  unsigned sign = signbit(value) ? sign_bit(type) : 0;
  /* What follows the largest value is infinity, or else NaN. */
  unsigned overflow = float_largest_bits(type) + 1, magnitude = overflow;
  if (isnan(value) && format.specials == FLOAT_IEEE) magnitude |= 1U << (format.fraction_bits - 1);
  if (isfinite(value)) {
    int lowest = 1 - format.bias;
    int exponent = fabs(value) < ldexp(1, lowest) ? lowest : ilogb(value);
    /* The leading bit, and any carry from rounding, add themselves to the exponent field. */
    magnitude = (unsigned)nearbyint(ldexp(fabs(value), format.fraction_bits - exponent));
    magnitude += (unsigned)(exponent - lowest) << format.fraction_bits;
    if (magnitude > overflow) magnitude = overflow;
  }
  return (uint16_t)(magnitude || format.specials != FLOAT_ONE_ZERO ? sign | magnitude : 0);
}

double float_from_bits(dtype type, unsigned bits) {
  float_format format = dtype_format(type);
  if (format.specials == FLOAT_ONE_ZERO && bits == sign_bit(type)) return NAN;
  unsigned magnitude = bits & (sign_bit(type) - 1), one = 1U << format.fraction_bits;
  int exponent = (int)(magnitude / one), scale = -format.bias - format.fraction_bits;
  double value =
      exponent ? ldexp(one + magnitude % one, exponent + scale) : ldexp(magnitude, 1 + scale);
  unsigned overflow = float_largest_bits(type) + 1;
  if (magnitude >= overflow)
    value = magnitude == overflow && format.specials == FLOAT_IEEE ? INFINITY : NAN;
  return copysign(value, bits & sign_bit(type) ? -1 : 1);
}

static uint64_t wrap(dtype type, uint64_t value) {
  int unused_bits = 64 - dtype_bits(type);
  value <<= unused_bits;
  return dtype_is(type, DTYPE_SIGNED) ? (uint64_t)((int64_t)value >> unused_bits)
                                      : value >> unused_bits;
}

static scalar load_real(dtype type, const void *elements, int64_t index) {
  scalar value = {.u = 0};
  memcpy(&value.u, (const char *)elements + index * dtype_bytes(type), dtype_bytes(type));
  if (!dtype_is(type, DTYPE_FLOAT)) return (scalar){.u = wrap(type, value.u)};
  if (type == DTYPE_F64) return value;
  if (type == DTYPE_BF16) return (scalar){.f = bf16_to_float((uint16_t)value.u)};
  if (type != DTYPE_F32) return (scalar){.f = float_from_bits(type, (unsigned)value.u)};
  float narrow;
  memcpy(&narrow, &value.u, sizeof narrow);
  return (scalar){.f = narrow};
}

scalar scalar_load(dtype type, const void *elements, int64_t index) {
  if (!dtype_is(type, DTYPE_COMPLEX)) return load_real(type, elements, index);
  return (scalar){.f = load_real(dtype_part(type), elements, 2 * index).f,
                  .imaginary = load_real(dtype_part(type), elements, 2 * index + 1).f};
}

static void store_real(dtype type, void *elements, int64_t index, scalar value) {
  if (!dtype_is(type, DTYPE_FLOAT)) {
    value.u = wrap(type, value.u);
  } else if (type == DTYPE_F32) {
    float narrow = (float)value.f;
    memcpy(&value.u, &narrow, sizeof narrow);
  } else if (type != DTYPE_F64) {
    value.u = float_to_bits(type, value.f);
  }
  memcpy((char *)elements + index * dtype_bytes(type), &value.u, dtype_bytes(type));
}

void scalar_store(dtype type, void *elements, int64_t index, scalar value) {
  if (dtype_is(type, DTYPE_COMPLEX)) {
    store_real(dtype_part(type), elements, 2 * index, value);
    store_real(dtype_part(type), elements, 2 * index + 1, (scalar){.f = value.imaginary});
  } else {
    store_real(type, elements, index, value);
  }
}

scalar scalar_lowest(dtype type) {
  if (dtype_is(type, DTYPE_FLOAT)) return (scalar){.f = -scalar_highest(type).f};
  return (scalar){.u = dtype_is(type, DTYPE_SIGNED) ? ~scalar_highest(type).u : 0};
}

scalar scalar_highest(dtype type) {
  if (dtype_is(type, DTYPE_FLOAT) && dtype_format(type).specials != FLOAT_IEEE)
    return (scalar){.f = float_from_bits(type, float_largest_bits(type))};
  if (dtype_is(type, DTYPE_FLOAT | DTYPE_COMPLEX)) return (scalar){.f = INFINITY};
  if (type == DTYPE_PRED) return (scalar){.u = 1};
  return (scalar){.u = UINT64_MAX >> (64 - dtype_bits(type) + dtype_is(type, DTYPE_SIGNED))};
}
