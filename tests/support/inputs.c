/* Draws elements. */
#include "tests/support/inputs.h"

#include <float.h>
#include <math.h>

#include "base/integers.h"
#include "tests/support/random.h"

bool inputs_span_whole_type(const hlo_instr *parameter) {
  return strncmp(parameter->name, "any", 3) == 0;
}

double inputs_least_kept(dtype type) { return type == DTYPE_F64 ? DBL_MIN : FLT_MIN; }

static scalar ordinary(dtype type, uint64_t *seed) {
  if (type == DTYPE_PRED) return (scalar){.u = random_next(seed) & 1};
  if (dtype_is(type, DTYPE_FLOAT)) return (scalar){.f = 2 * random_real(seed)};
  return (scalar){.i = random_between(seed, dtype_is(type, DTYPE_SIGNED) ? -4 : 0, 19)};
}

static scalar edge(dtype type, uint64_t *seed) {
  /* The last is just above a tie between two bf16s, by too little for an f32 to tell. */
  static const double reals[] = {
      0,      1,      0.5,    2.5,    127.5,   256, 65504,    65520,
      0x1p31, 0x1p32, 0x1p63, 0x1p64, 0x1p-24, NAN, INFINITY, 0x1.0100000001p0};
  if (dtype_is(type, DTYPE_FLOAT))
    return (scalar){.f = copysign(reals[random_next(seed) % COUNT_OF(reals)], random_real(seed))};
  int bits = 8 * dtype_bytes(type);
  int64_t integers[] = {0, 1, -1, bits - 1, bits, scalar_lowest(type).i, scalar_highest(type).i};
  return (scalar){.i = integers[random_next(seed) % COUNT_OF(integers)]};
}

static scalar anything(dtype type, uint64_t *seed) {
  uint64_t bits = random_next(seed);
  int64_t kind = random_between(seed, 0, 2);
  if (kind == 0 || type == DTYPE_PRED) return ordinary(type, seed);
  if (kind == 1) return edge(type, seed);
  scalar x = scalar_load(type, &bits, 0);
  /* What becomes of a NaN's payload is not specified. */
  if (dtype_is(type, DTYPE_FLOAT) && isnan(x.f)) x.f = copysign(NAN, x.f);
  if (dtype_is(type, DTYPE_FLOAT) && fabs(x.f) < inputs_least_kept(type)) x.f = copysign(0, x.f);
  return x;
}

static hlo_value make_value(arena *a, const hlo_shape *shape, bool spans_type, uint64_t *seed) {
  if (hlo_is_tuple(shape)) {
    hlo_value *elements = ARENA_ARRAY(a, hlo_value, shape->num_elements);
    for (int i = 0; i < shape->num_elements; i++)
      elements[i] = make_value(a, shape->elements[i], spans_type, seed);
    return (hlo_value){shape, .elements = elements};
  }
  void *data = arena_alloc(a, shape->count, dtype_bytes(shape->type));
  dtype part = dtype_part(shape->type);
  for (int64_t i = 0; i < hlo_shape_bytes(shape) / dtype_bytes(part); i++)
    scalar_store(part, data, i, (spans_type ? anything : ordinary)(part, seed));
  return (hlo_value){shape, data};
}

const hlo_value *inputs_make(arena *a, const hlo_computation *computation, uint64_t seed) {
  hlo_value *values = ARENA_ARRAY(a, hlo_value, computation->parameters.count);
  for (int i = 0; i < computation->parameters.count; i++) {
    const hlo_instr *parameter = computation->parameters.at[i];
    values[i] = make_value(a, parameter->shape, inputs_span_whole_type(parameter), &seed);
  }
  return values;
}
