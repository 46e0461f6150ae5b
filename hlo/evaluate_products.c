/* The evaluator's sums of products: dots, convolutions and Fourier transforms. */
#include <complex.h>
#include <math.h>

#include "hlo/evaluate_context.h"
#include "hlo/evaluate_element.h"
#include "hlo/query.h"

/* Adds the product of the two operands' elements at these indices. */
static void add_product(const evaluation *e, const hlo_dims at[2], scalar *total) {
  dtype type = e->instr->shape->type;
  scalar factors[2];
  for (int k = 0; k < 2; k++) {
    const hlo_value *operand = &e->operands[k];
    factors[k] = hlo_evaluate_convert(operand->shape->type, type,
                                      load(operand, position_in(operand->shape, &at[k])));
  }
  *total = hlo_evaluate_binary(HLO_ADD, type, *total,
                               hlo_evaluate_binary(HLO_MULTIPLY, type, factors[0], factors[1]));
}

static scalar dot_element(const evaluation *e, const hlo_dims *index) {
  const hlo_instr *dot = e->instr;
  const hlo_dot_side *sides[] = {&dot->attr.dot.lhs, &dot->attr.dot.rhs};
  hlo_dims at[2], step;
  for (int k = 0, next = sides[0]->batch.count; k < 2; k++) {
    hlo_dims free = hlo_dot_free_dims(dot, k);
    at[k] = hlo_dims_filled(e->operands[k].shape->rank, 0);
    for (int i = 0; i < sides[k]->batch.count; i++) at[k].at[sides[k]->batch.at[i]] = index->at[i];
    for (int i = 0; i < free.count; i++) at[k].at[free.at[i]] = index->at[next++];
  }
  hlo_dims summed = hlo_dims_pick(hlo_shape_dims(e->operands[0].shape), sides[0]->summed);
  scalar total = {.u = 0};
  FOR_EACH_INDEX(j, step, hlo_ints_of(&summed)) {
    for (int k = 0; k < 2; k++)
      for (int i = 0; i < step.count; i++) at[k].at[sides[k]->summed.at[i]] = step.at[i];
    add_product(e, at, &total);
  }
  return total;
}

void evaluate_dot(const evaluation *e, const hlo_value *out) {
  hlo_dims index;
  FOR_EACH_INDEX(i, index, hlo_shape_dims(out->shape)) store(out, i, dot_element(e, &index));
}

static scalar convolution_element(const evaluation *e, const hlo_dims *index) {
  const hlo_window *window = &e->instr->attr.window;
  const hlo_shape *input = e->operands[0].shape;
  int spatial = window->sizes.count;
  hlo_dims at[2] = {*index, *index}, tap;
  at[1].at[spatial] = index->at[spatial + 1];
  scalar total = {.u = 0};
  FOR_EACH_INDEX(j, tap, window->sizes) {
    bool is_inside = true;
    for (int d = 0; d < spatial; d++) {
      at[0].at[d + 1] =
          index->at[d + 1] * window->strides.at[d] + tap.at[d] * window->dilations.at[d];
      at[1].at[d] = tap.at[d];
      is_inside &= undo_padding(&at[0].at[d + 1], window->low.at[d], window->base_dilations.at[d],
                                input->dims[d + 1]);
    }
    for (int64_t c = 0; is_inside && c < input->dims[spatial + 2]; c++) {
      at[0].at[spatial + 2] = at[1].at[spatial + 1] = c;
      add_product(e, at, &total);
    }
  }
  return total;
}

void evaluate_convolution(const evaluation *e, const hlo_value *out) {
  hlo_dims index;
  FOR_EACH_INDEX(i, index, hlo_shape_dims(out->shape))
  store(out, i, convolution_element(e, &index));
}

/* By the definition, in quadratic time. */
static double complex *transformed(arena *a, const double complex *x, const hlo_shape *shape,
                                   int64_t dim, bool inverse) {
  int64_t length = shape->dims[dim], stride = hlo_shape_strides(shape).at[dim];
  double complex *roots = ARENA_ARRAY(a, double complex, length);
  for (int64_t j = 0; j < length; j++)
    roots[j] = cexp((inverse ? 2 : -2) * M_PI * I * (double)j / (double)length);
  double complex *y = ARENA_ARRAY(a, double complex, shape->count);
  for (int64_t i = 0; i < shape->count; i++) {
    int64_t k = i / stride % length;
    for (int64_t j = 0; j < length; j++) y[i] += x[i + (j - k) * stride] * roots[j * k % length];
    if (inverse) y[i] /= (double)length;
  }
  return y;
}

void evaluate_fft(const evaluation *e, const hlo_value *out) {
  const hlo_shape *shape = e->operands[0].shape;
  double complex *x = ARENA_ARRAY(e->arena, double complex, shape->count);
  for (int64_t i = 0; i < shape->count; i++)
    x[i] = __builtin_complex(load(&e->operands[0], i).f, load(&e->operands[1], i).f);
  x = transformed(e->arena, x, shape, e->instr->attr.dims.at[0], e->instr->attr.fft.inverse);
  for (int64_t i = 0; i < shape->count; i++) {
    store(&out->elements[0], i, (scalar){.f = creal(x[i])});
    store(&out->elements[1], i, (scalar){.f = cimag(x[i])});
  }
}
