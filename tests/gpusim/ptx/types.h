/* PTX's scalar types, and exact conversions between them and host numbers. The rounding is written
 * out here, apart from the compiler's, so that each is a check on the other. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

typedef enum {
  PTX_BITS = 1,
  PTX_UNSIGNED = 2,
  PTX_SIGNED = 4,
  PTX_FLOAT = 8,
  PTX_PRED = 16,
  PTX_INTEGER = PTX_UNSIGNED | PTX_SIGNED,
  PTX_DATA = PTX_BITS | PTX_INTEGER | PTX_FLOAT,
} ptx_kind;

typedef struct {
  const char *name;
  ptx_kind kind;
  int bits;  /* Of one element. */
  int count; /* 2 for packed pairs such as f16x2. */
  int exponent_bits;
} ptx_type;

typedef enum { PTX_NEAREST, PTX_TO_ZERO, PTX_DOWN, PTX_UP } ptx_rounding;

/* NULL if `name` (without its dot) is not a type. */
const ptx_type *ptx_find_type(const char *name);

static inline int ptx_type_bytes(const ptx_type *type) { return type->bits * type->count / 8; }

static inline uint64_t ptx_low_bits(uint64_t value, unsigned bits) {
  return bits < 64 ? value & ((UINT64_C(1) << bits) - 1) : value;
}

static inline uint64_t ptx_extend(uint64_t value, int bits, bool is_signed) {
  uint64_t top = value << (64 - bits);
  return is_signed ? (uint64_t)((int64_t)top >> (64 - bits)) : top >> (64 - bits);
}

double ptx_float_value(uint64_t bits, const ptx_type *type);
/* Any NaN becomes the canonical one, as on a GPU. */
uint64_t ptx_float_bits(double value, const ptx_type *type, ptx_rounding rounding);
uint64_t ptx_integer_to_float(uint64_t value, bool is_signed, const ptx_type *type,
                              ptx_rounding rounding);
/* A subnormal becomes a zero of the same sign. */
uint64_t ptx_flush_subnormal(uint64_t bits, const ptx_type *type);
