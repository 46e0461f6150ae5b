/* An FFT as a few stages, each a matmul by a small Fourier matrix and one loop that turns and
 * reorders its results. A length with a large prime factor goes by Bluestein's method, as a
 * convolution of a length that has none.
 *
 * Signals are [2, length, lines]: the real parts, then the imaginary ones. Angles are exact
 * fractions of a turn until their sines are taken, in f64. */
#include <math.h>

#include "base/integers.h"
#include "passes/lower.h"

enum { MAX_RADIX = 32, MAX_PRIME_RADIX = 128 };

typedef struct {
  hlo_builder *b;
  dtype type;
} transform;

static hlo_instr *scaled(hlo_builder *b, hlo_instr *x, double factor) {
  hlo_instr *by = hlo_build_splat(b, x->shape->type, (hlo_ints){0}, (scalar){.f = factor});
  return hlo_build_binary(b, HLO_MULTIPLY, x, by);
}

static hlo_instr *counter(const transform *t, hlo_ints dims, int dim) {
  return hlo_build_iota(t->b, DTYPE_S64, dims, dim);
}

/* The cosine of steps / period turns, less some quarter turns. With one of those, it is the sine.
 */
static hlo_instr *cosine(const transform *t, hlo_instr *steps, int64_t period,
                         hlo_instr *quarters) {
  hlo_builder *b = t->b;
  hlo_instr *turn = hlo_build_with_number(b, HLO_MULTIPLY, steps, 4);
  turn = hlo_build_binary(b, HLO_SUBTRACT, turn,
                          hlo_build_with_number(b, HLO_MULTIPLY, quarters, period));
  turn = hlo_build_with_number(b, HLO_REMAINDER, hlo_build_unary(b, HLO_ABS, turn), 4 * period);
  /* The sine of an angle within a quarter turn of 0, where rounding the angle matters least. */
  turn = hlo_build_unary(b, HLO_ABS, hlo_build_with_number(b, HLO_SUBTRACT, turn, 2 * period));
  hlo_instr *angle =
      hlo_build_convert(b, hlo_build_with_number(b, HLO_SUBTRACT, turn, period), DTYPE_F64);
  return hlo_build_convert(
      b, hlo_build_unary(b, HLO_SIN, scaled(b, angle, M_PI_2 / (double)period)), t->type);
}

/* exp(2 pi i steps / period), where the first dimension of `steps` is for the two parts. */
static hlo_instr *phases(const transform *t, hlo_instr *steps, int64_t period) {
  return cosine(t, steps, period, counter(t, hlo_shape_dims(steps->shape), 0));
}

/* `factors` lacks the last dimension of `x`. */
static hlo_instr *multiply(const transform *t, hlo_instr *x, hlo_instr *factors) {
  hlo_builder *b = t->b;
  hlo_ints dims = hlo_shape_dims(x->shape), inner = {dims.count - 2, dims.at + 1};
  hlo_dims places = hlo_dims_range(1, inner.count);
  hlo_instr *parts[2];
  for (int i = 0; i < 2; i++) {
    parts[i] = hlo_build_reshape(b, hlo_build_slice_dim(b, factors, 0, i, i + 1, 1), inner);
    parts[i] = hlo_build_broadcast(b, parts[i], dims, hlo_ints_of(&places));
  }
  hlo_instr *swapped = hlo_build(b, HLO_REVERSE, NULL, &x, 1, &(hlo_attrs){.dims = HLO_INTS(0)});
  hlo_instr *signs =
      hlo_build_with_number(b, HLO_SUBTRACT, scaled(b, hlo_build_iota(b, t->type, dims, 0), 2), 1);
  swapped = hlo_build_binary(b, HLO_MULTIPLY, hlo_build_binary(b, HLO_MULTIPLY, signs, parts[1]),
                             swapped);
  return hlo_build_binary(b, HLO_ADD, hlo_build_binary(b, HLO_MULTIPLY, x, parts[0]), swapped);
}

static hlo_instr *signed_product(const transform *t, hlo_ints dims, int first, int second,
                                 int sign) {
  hlo_instr *x = hlo_build_with_number(t->b, HLO_MULTIPLY, counter(t, dims, first), sign);
  return hlo_build_binary(t->b, HLO_MULTIPLY, x, counter(t, dims, second));
}

/* The real matrix [[cos, -sin], [sin, cos]] that does a whole transform of length `radix`. */
static hlo_instr *fourier_matrix(const transform *t, int64_t radix, int sign) {
  hlo_ints dims = HLO_INTS(2, radix, 2, radix);
  hlo_instr *row_part = counter(t, dims, 0);
  hlo_instr *quarters = hlo_build_binary(t->b, HLO_SUBTRACT, row_part, counter(t, dims, 2));
  hlo_instr *matrix = cosine(t, signed_product(t, dims, 1, 3, sign), radix, quarters);
  return hlo_build_reshape(t->b, matrix, HLO_INTS(2 * radix, 2 * radix));
}

/* A divisor of `length`, which is over 1, that keeps the stages few and even; 0 if none is small.
 */
static int64_t choose_radix(int64_t length) {
  int stages = (int)ceil_div(ceil_log2(length), ceil_log2(MAX_RADIX));
  for (int64_t radix = INT64_C(1) << ceil_div(ceil_log2(length), stages); radix > 1; radix--)
    if (length % radix == 0) return radix;
  for (int64_t radix = 2; radix <= MAX_PRIME_RADIX; radix++)
    if (length % radix == 0) return radix;
  return 0;
}

static bool has_small_factors(int64_t length) {
  while (length > 1 && choose_radix(length)) length /= choose_radix(length);
  return length == 1;
}

/* Each stage takes the leading digit of the position, and leaves the frequency's next digit in
 * front of those that are done, which count as lines from then on. */
static hlo_instr *in_stages(const transform *t, hlo_instr *x, int sign) {
  hlo_builder *b = t->b;
  const hlo_shape *shape = x->shape;
  hlo_attrs product = {
      .dot = {{.summed = HLO_INTS(1)}, {.summed = HLO_INTS(0)}, HLO_PRECISION_HIGHEST}};
  for (int64_t length = shape->dims[1], lines = shape->dims[2]; length > 1;) {
    int64_t radix = choose_radix(length), rest = length / radix;
    hlo_instr *operands[] = {fourier_matrix(t, radix, sign), NULL};
    operands[1] = hlo_build_reshape(b, x, HLO_INTS(2 * radix, rest * lines));
    x = hlo_build_reshape(b, hlo_build(b, HLO_DOT, shape, operands, 2, &product),
                          HLO_INTS(2, radix, rest, lines));
    if (rest > 1)
      x = multiply(t, x,
                   phases(t, signed_product(t, HLO_INTS(2, radix, rest), 1, 2, sign), length));
    x = hlo_build_move_dim(b, x, 1, 2);
    length = rest;
    lines *= radix;
  }
  return hlo_build_reshape(b, x, hlo_shape_dims(shape));
}

/* exp(sign pi i j^2 / length) at each of `count` places, where j is the distance from the nearer
 * end of a circle of `circle` places. */
static hlo_instr *chirp(const transform *t, int64_t count, int64_t circle, int64_t length,
                        int sign) {
  hlo_builder *b = t->b;
  hlo_instr *j = counter(t, HLO_INTS(2, count), 1);
  j = hlo_build_binary(
      b, HLO_MINIMUM, j,
      hlo_build_unary(b, HLO_ABS, hlo_build_with_number(b, HLO_SUBTRACT, j, circle)));
  j = hlo_build_with_number(b, HLO_REMAINDER, hlo_build_binary(b, HLO_MULTIPLY, j, j), 2 * length);
  return phases(t, hlo_build_with_number(b, HLO_MULTIPLY, j, sign), 2 * length);
}

/* 2 j k = j^2 + k^2 - (k - j)^2 */
static hlo_instr *by_convolution(const transform *t, hlo_instr *x, int sign) {
  hlo_builder *b = t->b;
  int64_t length = x->shape->dims[1], circle = INT64_C(1) << ceil_log2(2 * length - 1);
  hlo_instr *filter =
      hlo_build_reshape(b, chirp(t, circle, circle, length, -sign), HLO_INTS(2, circle, 1));
  filter = scaled(b, hlo_build_merge_dims(b, in_stages(t, filter, -1), 1), 1 / (double)circle);
  hlo_instr *ends = chirp(t, length, circle, length, sign);
  x = multiply(t, x, ends);
  x = hlo_build_pad_dim(b, x, hlo_build_number(b, t->type, 0), 1, 0, circle - length);
  x = in_stages(t, multiply(t, in_stages(t, x, -1), filter), 1);
  return multiply(t, hlo_build_slice_dim(b, x, 1, 0, length, 1), ends);
}

hlo_instr *lower_fft(hlo_builder *b, const hlo_instr *fft) {
  const hlo_shape *shape = fft->operands[0]->shape;
  transform t = {b, shape->type};
  int dim = (int)fft->attr.dims.at[0], sign = fft->attr.fft.inverse ? 1 : -1;
  int64_t length = shape->dims[dim];
  hlo_instr *parts[2];
  hlo_ints moved;
  for (int i = 0; i < 2; i++) {
    parts[i] = hlo_build_move_dim(b, fft->operands[i], dim, 0);
    moved = hlo_shape_dims(parts[i]->shape);
    parts[i] = hlo_build_reshape(b, parts[i], HLO_INTS(1, length, shape->count / length));
  }
  hlo_instr *x = hlo_build_concatenate(b, parts, 2, 0);
  x = (has_small_factors(length) ? in_stages : by_convolution)(&t, x, sign);
  for (int i = 0; i < 2; i++) {
    parts[i] = hlo_build_reshape(b, hlo_build_slice_dim(b, x, 0, i, i + 1, 1), moved);
    parts[i] = hlo_build_move_dim(b, parts[i], 0, dim);
    if (fft->attr.fft.inverse) parts[i] = scaled(b, parts[i], 1 / (double)length);
  }
  return hlo_build_tuple(b, parts, 2);
}
