/* cvt, between any two of the integer and floating-point types, in every rounding direction. */
#include <math.h>

#include "tests/gpusim/ptx/instr.h"

static ptx_rounding rounding_of(const ptx_instr *in) {
  if (PTX_HAS(in, rz) || PTX_HAS(in, rzi)) return PTX_TO_ZERO;
  if (PTX_HAS(in, rm) || PTX_HAS(in, rmi)) return PTX_DOWN;
  if (PTX_HAS(in, rp) || PTX_HAS(in, rpi)) return PTX_UP;
  return PTX_NEAREST;
}

static __int128_t lowest(const ptx_type *type) {
  return type->kind == PTX_SIGNED ? -((__int128_t)1 << (type->bits - 1)) : 0;
}

static uint64_t saturate(__int128_t value, const ptx_type *type) {
  __int128_t low = lowest(type), high = low + ((__int128_t)1 << type->bits) - 1;
  return (uint64_t)(value < low ? low : value > high ? high : value);
}

static uint64_t from_integer(const ptx_instr *in, uint64_t bits) {
  bool is_signed = in->source_type->kind == PTX_SIGNED;
  uint64_t value = ptx_extend(bits, in->source_type->bits, is_signed);
  if (in->type->kind == PTX_FLOAT)
    return ptx_integer_to_float(value, is_signed, in->type, rounding_of(in));
  if (PTX_HAS(in, sat)) return saturate(is_signed ? (__int128_t)(int64_t)value : value, in->type);
  return ptx_extend(value, in->type->bits, in->type->kind == PTX_SIGNED);
}

static uint64_t float_to_integer(const ptx_instr *in, double value) {
  if (!isnan(value)) return saturate((__int128_t)fmax(-0x1p65, fmin(value, 0x1p65)), in->type);
  if (in->type->bits < 64 && in->source_type->bits < 64) return 0;
  return ptx_extend(UINT64_C(1) << (in->type->bits - 1), in->type->bits,
                    in->type->kind == PTX_SIGNED);
}

static uint64_t from_float(const ptx_instr *in, uint64_t bits) {
  static double (*const to_whole[])(double) = {
      [PTX_NEAREST] = nearbyint, [PTX_TO_ZERO] = trunc, [PTX_DOWN] = floor, [PTX_UP] = ceil};
  if (PTX_HAS(in, ftz) && in->source_type->bits == 32)
    bits = ptx_flush_subnormal(bits, in->source_type);
  double value = ptx_float_value(bits, in->source_type);
  if (PTX_HAS(in, rni) || PTX_HAS(in, rzi) || PTX_HAS(in, rmi) || PTX_HAS(in, rpi))
    value = to_whole[rounding_of(in)](value);
  if (in->type->kind != PTX_FLOAT) return float_to_integer(in, value);
  if (PTX_HAS(in, sat)) value = fmin(fmax(value, 0), 1);
  if (PTX_HAS(in, relu) && value < 0) value = 0;
  bits = ptx_float_bits(value, in->type, rounding_of(in));
  return PTX_HAS(in, ftz) && in->type->bits == 32 ? ptx_flush_subnormal(bits, in->type) : bits;
}

/* A packed result takes its upper half from the first source. */
static void run_cvt(ptx_warp *warp, const ptx_instr *in, ptx_mask mask) {
  if (in->num_src != in->type->count) ptx_fault(warp, in, "cvt needs a source an element");
  ptx_row out = {0};
  for (int k = 0; k < in->num_src; k++) {
    const uint64_t *source = ptx_read(warp, in->src[k]);
    PTX_FOR_LANES(i, mask)
      out[i] = out[i] << 16 | (in->source_type->kind == PTX_FLOAT ? from_float(in, source[i])
                                                                  : from_integer(in, source[i]));
  }
  ptx_write(warp, in->dst[0], out, mask);
}

const ptx_op ptx_convert_ops[] = {
    {"cvt", PTX_INTEGER | PTX_FLOAT, "ds?s", " rn rz rm rp rni rzi rmi rpi ftz sat relu ", run_cvt},
    {0},
};
