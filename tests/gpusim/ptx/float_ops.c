/* Floating-point instructions of every width. Operands widen exactly to double, which has enough
 * bits for the narrower results to round as if computed exactly. Approximate instructions are
 * computed accurately. */
#include <math.h>
#include <string.h>

#include "tests/gpusim/ptx/instr.h"

typedef double float_row[PTX_LANES];

/* Element `half` of each lane of source `index`. */
static void unpack(const ptx_warp *warp, const ptx_instr *in, int index, int half, float_row out) {
  const uint64_t *row = ptx_read(warp, in->src[index]);
  if (in->type->bits == 32 && !PTX_HAS(in, ftz)) { /* The common case, in a form that vectorizes. */
    for (int i = 0; i < PTX_LANES; i++) {
      uint32_t bits = row[i];
      float value;
      memcpy(&value, &bits, sizeof value);
      out[i] = value;
    }
    return;
  }
  for (int i = 0; i < PTX_LANES; i++) {
    uint64_t bits = row[i] >> 16 * half;
    out[i] =
        ptx_float_value(PTX_HAS(in, ftz) ? ptx_flush_subnormal(bits, in->type) : bits, in->type);
  }
}

static void pack(const ptx_instr *in, const float_row values, int half, ptx_row out) {
  for (int i = 0; i < PTX_LANES; i++) {
    double value = PTX_HAS(in, relu) && values[i] < 0 ? 0 : values[i];
    uint64_t bits = ptx_float_bits(value, in->type, PTX_NEAREST);
    if (PTX_HAS(in, ftz)) bits = ptx_flush_subnormal(bits, in->type);
    out[i] = half ? out[i] | bits << 16 : bits;
  }
}

#define ARITHMETIC(name, arity, value)                                         \
  static void run_##name(ptx_warp *warp, const ptx_instr *in, ptx_mask mask) { \
    ptx_row out;                                                               \
    for (int half = 0; half < in->type->count; half++) {                       \
      float_row x[arity];                                                      \
      for (int k = 0; k < (arity); k++) unpack(warp, in, k, half, x[k]);       \
      for (int i = 0; i < PTX_LANES; i++) x[0][i] = (value);                   \
      pack(in, x[0], half, out);                                               \
    }                                                                          \
    ptx_write(warp, in->dst[0], out, mask);                                    \
  }
#define A x[0][i]
#define B x[1][i]
#define C x[2][i]

static double fused(const ptx_instr *in, double a, double b, double c) {
  return in->type->bits == 32 ? fmaf((float)a, (float)b, (float)c) : fma(a, b, c);
}

/* -0 is below +0. A NaN loses to a number unless the instruction says .NaN. */
static double extreme(const ptx_instr *in, double a, double b, bool largest) {
  if (isnan(a) || isnan(b)) return PTX_HAS(in, NaN) ? NAN : isnan(a) ? b : a;
  bool a_is_less = a == b ? signbit(a) : a < b;
  return a_is_less == largest ? b : a;
}

ARITHMETIC(add, 2, A + B)
ARITHMETIC(sub, 2, A - B)
ARITHMETIC(mul, 2, (A * B))
ARITHMETIC(div, 2, A / B)
ARITHMETIC(fma, 3, fused(in, A, B, C))
ARITHMETIC(min, 2, extreme(in, A, B, false))
ARITHMETIC(max, 2, extreme(in, A, B, true))
ARITHMETIC(neg, 1, -A)
ARITHMETIC(abs, 1, fabs(A))
ARITHMETIC(copysign, 2, copysign(B, A))
ARITHMETIC(rcp, 1, 1 / A)
ARITHMETIC(sqrt, 1, sqrt(A))
ARITHMETIC(rsqrt, 1, 1 / sqrt(A))
ARITHMETIC(ex2, 1, exp2(A))
ARITHMETIC(lg2, 1, log2(A))
ARITHMETIC(sin, 1, sin(A))
ARITHMETIC(cos, 1, cos(A))
ARITHMETIC(tanh, 1, tanh(A))

static void run_setp(ptx_warp *warp, const ptx_instr *in, ptx_mask mask) {
  if (in->num_dst != in->type->count) ptx_fault(warp, in, "setp needs a predicate an element");
  bool eq = PTX_HAS(in, eq) | PTX_HAS(in, equ), ne = PTX_HAS(in, ne) | PTX_HAS(in, neu),
       lt = PTX_HAS(in, lt) | PTX_HAS(in, ltu), le = PTX_HAS(in, le) | PTX_HAS(in, leu),
       gt = PTX_HAS(in, gt) | PTX_HAS(in, gtu), ge = PTX_HAS(in, ge) | PTX_HAS(in, geu);
  bool if_less = lt | le | ne | PTX_HAS(in, num), if_equal = eq | le | ge | PTX_HAS(in, num),
       if_greater = gt | ge | ne | PTX_HAS(in, num),
       if_unordered = PTX_HAS(in, equ) | PTX_HAS(in, neu) | PTX_HAS(in, ltu) | PTX_HAS(in, leu) |
                      PTX_HAS(in, gtu) | PTX_HAS(in, geu) | PTX_HAS(in, nan);
  for (int half = 0; half < in->type->count; half++) {
    float_row a, b;
    ptx_row out;
    unpack(warp, in, 0, half, a);
    unpack(warp, in, 1, half, b);
    for (int i = 0; i < PTX_LANES; i++)
      out[i] = a[i] < b[i]    ? if_less
               : a[i] > b[i]  ? if_greater
               : a[i] == b[i] ? if_equal
                              : if_unordered;
    ptx_write(warp, in->dst[half], out, mask);
  }
}

static void run_testp(ptx_warp *warp, const ptx_instr *in, ptx_mask mask) {
  float_row a;
  ptx_row out;
  unpack(warp, in, 0, 0, a);
  for (int i = 0; i < PTX_LANES; i++)
    out[i] = isnan(a[i]) ? PTX_HAS(in, notanumber)
                         : PTX_HAS(in, number) |
                               (isinf(a[i]) ? PTX_HAS(in, infinite) : PTX_HAS(in, finite));
  ptx_write(warp, in->dst[0], out, mask);
}

const ptx_op ptx_float_ops[] = {
    {"add", PTX_FLOAT, "dss", " rn ftz ", run_add},
    {"sub", PTX_FLOAT, "dss", " rn ftz ", run_sub},
    {"mul", PTX_FLOAT, "dss", " rn ftz ", run_mul},
    {"fma", PTX_FLOAT, "dsss", " rn ftz relu ", run_fma},
    {"div", PTX_FLOAT, "dss", " rn ftz approx full ", run_div},
    {"min", PTX_FLOAT, "dss", " ftz NaN ", run_min},
    {"max", PTX_FLOAT, "dss", " ftz NaN ", run_max},
    {"neg", PTX_FLOAT, "ds", " ftz ", run_neg},
    {"abs", PTX_FLOAT, "ds", " ftz ", run_abs},
    {"copysign", PTX_FLOAT, "dss", "", run_copysign},
    {"rcp", PTX_FLOAT, "ds", " rn ftz approx ", run_rcp},
    {"sqrt", PTX_FLOAT, "ds", " rn ftz approx ", run_sqrt},
    {"rsqrt", PTX_FLOAT, "ds", " ftz approx ", run_rsqrt},
    {"ex2", PTX_FLOAT, "ds", " ftz approx ", run_ex2},
    {"lg2", PTX_FLOAT, "ds", " ftz approx ", run_lg2},
    {"sin", PTX_FLOAT, "ds", " ftz approx ", run_sin},
    {"cos", PTX_FLOAT, "ds", " ftz approx ", run_cos},
    {"tanh", PTX_FLOAT, "ds", " approx ", run_tanh},
    {"setp", PTX_FLOAT, "Dss", " ftz eq ne lt le gt ge equ neu ltu leu gtu geu num nan ", run_setp},
    {"testp", PTX_FLOAT, "ds", " finite infinite number notanumber ", run_testp},
    {0},
};
