/* Integer, bit and predicate instructions. Each is a function of one lane's operands, which
 * LANEWISE turns into a loop over the warp. */
#include "tests/gpusim/ptx/instr.h"

typedef struct {
  const ptx_instr *in;
  uint64_t a, b;        /* Extended by the instruction's type. */
  uint64_t raw_b, c, d; /* As they are, for operands that have a type of their own. */
  uint64_t carry;
  unsigned bits;
  bool is_signed;
} operands;

static inline __attribute__((always_inline)) void for_all_lanes(const ptx_warp *warp,
                                                                const ptx_instr *in,
                                                                uint64_t (*op)(operands),
                                                                ptx_row out) {
  const uint64_t *a = ptx_read(warp, in->src[0]), *b = ptx_read(warp, in->src[1]),
                 *c = ptx_read(warp, in->src[2]), *d = ptx_read(warp, in->src[3]),
                 *carry = warp->registers[PTX_ROW_CARRY];
  int bits = in->type->bits;
  bool is_signed = in->type->kind == PTX_SIGNED;
  for (int shift = 0; shift < bits * in->type->count; shift += bits) {
    for (int i = 0; i < PTX_LANES; i++) {
      uint64_t value = op((operands){in, ptx_extend(a[i] >> shift, bits, is_signed),
                                     ptx_extend(b[i] >> shift, bits, is_signed), b[i], c[i], d[i],
                                     carry[i] & 1, bits, is_signed});
      out[i] = shift ? (uint16_t)out[i] | value << shift : value;
    }
  }
}

#define LANEWISE(op)                                                         \
  static void run_##op(ptx_warp *warp, const ptx_instr *in, ptx_mask mask) { \
    ptx_row out;                                                             \
    for_all_lanes(warp, in, op, out);                                        \
    ptx_write(warp, in->dst[0], out, mask);                                  \
  }

#define EXPRESSION(op, value)                      \
  static uint64_t op(operands x) { return value; } \
  LANEWISE(op)

static bool less(operands x) { return x.is_signed ? (int64_t)x.a < (int64_t)x.b : x.a < x.b; }

static uint64_t rectified(operands x, uint64_t value) {
  return PTX_HAS(x.in, relu) && (int64_t)value < 0 ? 0 : value;
}

static uint64_t shift_right(operands x, uint64_t count) {
  if (x.is_signed) return (uint64_t)((int64_t)x.a >> (count > 63 ? 63 : count));
  return count > 63 ? 0 : x.a >> count;
}

static uint64_t product(operands x) {
  if (!PTX_HAS(x.in, hi)) return x.a * x.b;
  if (x.is_signed) return (uint64_t)((__int128_t)(int64_t)x.a * (int64_t)x.b >> x.bits);
  return (uint64_t)((__uint128_t)x.a * x.b >> x.bits);
}

/* Division by zero is unspecified on a GPU, so code that relies on it gets a telltale value. */
static uint64_t quotient(operands x) {
  if (!x.b) return 0x5A5A5A5A5A5A5A5A;
  if (!x.is_signed) return x.a / x.b;
  return (int64_t)x.b == -1 ? -x.a : (uint64_t)((int64_t)x.a / (int64_t)x.b);
}

static uint64_t significant_bits(uint64_t value) { return value ? 64 - __builtin_clzll(value) : 0; }

static uint64_t reverse_bits(operands x) {
  uint64_t reversed = 0;
  for (unsigned i = 0; i < x.bits; i++) reversed = reversed << 1 | (x.a >> i & 1);
  return reversed;
}

static uint64_t find_top_bit(operands x) {
  uint64_t count = significant_bits(x.is_signed && (int64_t)x.a < 0 ? ~x.a : x.a);
  return count && PTX_HAS(x.in, shiftamt) ? x.bits - count : count - 1;
}

static uint64_t extract_field(operands x) {
  unsigned length = x.c & 255;
  if (!length) return 0;
  return ptx_extend(shift_right(x, x.raw_b & 255), length < 64 ? (int)length : 64, x.is_signed);
}

static uint64_t insert_field(operands x) {
  unsigned position = x.c & 255;
  if (position > 63) return x.b;
  uint64_t field = ptx_low_bits(UINT64_MAX, x.d & 255) << position;
  return (x.b & ~field) | (x.a << position & field);
}

static uint64_t permute_bytes(operands x) {
  uint64_t bytes = x.b << 32 | x.a, result = 0;
  for (int i = 0; i < 4; i++) {
    unsigned selector = x.c >> 4 * i & 15;
    uint64_t byte = bytes >> 8 * (selector & 7) & 255;
    result |= (selector & 8 ? (byte >> 7) * 255 : byte) << 8 * i;
  }
  return result;
}

/* A bit count under .clamp or .wrap. */
static unsigned limited(operands x, uint32_t count) {
  if (PTX_HAS(x.in, wrap)) return count & 31;
  return count < 32 ? count : 32;
}

static uint64_t funnel_shift(operands x) {
  uint64_t both = x.b << 32 | x.a;
  return PTX_HAS(x.in, l) ? both << limited(x, x.c) >> 32 : both >> limited(x, x.c);
}

static uint64_t compare(operands x) {
  const ptx_instr *in = x.in;
  if (x.a == x.b)
    return PTX_HAS(in, eq) | PTX_HAS(in, le) | PTX_HAS(in, ge) | PTX_HAS(in, ls) | PTX_HAS(in, hs);
  if (less(x))
    return PTX_HAS(in, ne) | PTX_HAS(in, lt) | PTX_HAS(in, le) | PTX_HAS(in, lo) | PTX_HAS(in, ls);
  return PTX_HAS(in, ne) | PTX_HAS(in, gt) | PTX_HAS(in, ge) | PTX_HAS(in, hi) | PTX_HAS(in, hs);
}

LANEWISE(product)
LANEWISE(quotient)
LANEWISE(reverse_bits)
LANEWISE(find_top_bit)
LANEWISE(extract_field)
LANEWISE(insert_field)
LANEWISE(permute_bytes)
LANEWISE(funnel_shift)
LANEWISE(compare)
EXPRESSION(multiply_add, product(x) + x.c)
EXPRESSION(modulo, x.a - (x.b ? quotient(x) * x.b : quotient(x)))
EXPRESSION(negate, -x.a)
EXPRESSION(magnitude, (int64_t)x.a < 0 ? -x.a : x.a)
EXPRESSION(minimum, rectified(x, less(x) ? x.a : x.b))
EXPRESSION(maximum, rectified(x, less(x) ? x.b : x.a))
EXPRESSION(bit_and, (x.a & x.b))
EXPRESSION(bit_or, x.a | x.b)
EXPRESSION(bit_xor, x.a ^ x.b)
EXPRESSION(bit_not, ~x.a)
EXPRESSION(left, (uint32_t)x.raw_b > 63 ? 0 : x.a << (uint32_t)x.raw_b)
EXPRESSION(right, shift_right(x, (uint32_t)x.raw_b))
EXPRESSION(count_ones, __builtin_popcountll(x.a))
EXPRESSION(leading_zeros, x.bits - significant_bits(x.a))
EXPRESSION(choose, x.c & 1 ? x.a : x.b)
EXPRESSION(bit_mask, ptx_low_bits(UINT64_MAX, limited(x, x.b)) << limited(x, x.a))
EXPRESSION(extend_low, limited(x, x.b) ? ptx_extend(x.a, (int)limited(x, x.b), x.is_signed) : 0)

/* add, addc, sub and subc: under .cc the carry or borrow is kept for the next of the chain. */
#define CARRYING(op, sign, carry_in)                                          \
  static uint64_t op(operands x) { return x.a sign x.b sign(carry_in); }      \
  static uint64_t op##_carry(operands x) {                                    \
    __uint128_t a = ptx_low_bits(x.a, x.bits), b = ptx_low_bits(x.b, x.bits); \
    return (uint64_t)((a sign b sign(carry_in)) >> x.bits);                   \
  }                                                                           \
  static void run_##op(ptx_warp *warp, const ptx_instr *in, ptx_mask mask) {  \
    ptx_row out, carry;                                                       \
    for_all_lanes(warp, in, op, out);                                         \
    if (PTX_HAS(in, cc)) {                                                    \
      for_all_lanes(warp, in, op##_carry, carry);                             \
      ptx_write(warp, PTX_ROW_CARRY, carry, mask);                            \
    }                                                                         \
    ptx_write(warp, in->dst[0], out, mask);                                   \
  }

CARRYING(add, +, 0)
CARRYING(add_carry_in, +, x.carry)
CARRYING(subtract, -, 0)
CARRYING(subtract_borrow_in, -, x.carry)

const ptx_op ptx_integer_ops[] = {
    {"add", PTX_INTEGER, "dss", " cc ", run_add},
    {"addc", PTX_INTEGER, "dss", " cc ", run_add_carry_in},
    {"sub", PTX_INTEGER, "dss", " cc ", run_subtract},
    {"subc", PTX_INTEGER, "dss", " cc ", run_subtract_borrow_in},
    {"mul", PTX_INTEGER, "dss", " lo hi wide ", run_product},
    {"mad", PTX_INTEGER, "dsss", " lo hi wide ", run_multiply_add},
    {"div", PTX_INTEGER, "dss", "", run_quotient},
    {"rem", PTX_INTEGER, "dss", "", run_modulo},
    {"neg", PTX_SIGNED, "ds", "", run_negate},
    {"abs", PTX_SIGNED, "ds", "", run_magnitude},
    {"min", PTX_INTEGER, "dss", " relu ", run_minimum},
    {"max", PTX_INTEGER, "dss", " relu ", run_maximum},
    {"and", PTX_BITS | PTX_PRED, "dss", "", run_bit_and},
    {"or", PTX_BITS | PTX_PRED, "dss", "", run_bit_or},
    {"xor", PTX_BITS | PTX_PRED, "dss", "", run_bit_xor},
    {"not", PTX_BITS | PTX_PRED, "ds", "", run_bit_not},
    {"shl", PTX_BITS, "dss", "", run_left},
    {"shr", PTX_BITS | PTX_INTEGER, "dss", "", run_right},
    {"shf", PTX_BITS, "dsss", " l r wrap clamp ", run_funnel_shift},
    {"popc", PTX_BITS, "ds", "", run_count_ones},
    {"clz", PTX_BITS, "ds", "", run_leading_zeros},
    {"brev", PTX_BITS, "ds", "", run_reverse_bits},
    {"bfind", PTX_INTEGER, "ds", " shiftamt ", run_find_top_bit},
    {"bfe", PTX_INTEGER, "dsss", "", run_extract_field},
    {"bfi", PTX_BITS, "dssss", "", run_insert_field},
    {"bmsk", PTX_BITS, "dss", " wrap clamp ", run_bit_mask},
    {"szext", PTX_INTEGER, "dss", " wrap clamp ", run_extend_low},
    {"prmt", PTX_BITS, "dsss", "", run_permute_bytes},
    {"selp", PTX_DATA, "dsss", "", run_choose},
    {"setp", PTX_BITS | PTX_INTEGER, "dss", " eq ne lt le gt ge lo ls hi hs ", run_compare},
    {0},
};
