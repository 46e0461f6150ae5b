/* Measures the math functions' errors against libm in long double, with and without FMA. */
#include "codegen/math/math.h"

#include <float.h>
#include <math.h>
#include <stdio.h>

#include "base/integers.h"
#include "tests/codegen/native.h"
#include "tests/support/random.h"

enum { WIDTH = 4, SAMPLES = 100000 };

typedef struct {
  const char *name;
  double bound; /* In units in the last place. */
  double span;  /* Most of what happens lies within this of zero. */
  ssa (*unary)(builder *, ssa);
  long double (*unary_reference)(long double);
  ssa (*binary)(builder *, ssa, ssa);
  long double (*binary_reference)(long double, long double);
} function;

static const function functions[] = {
    {"exp", 1.1, 750, math_exp, expl},
    {"expm1", 2, 750, math_expm1, expm1l},
    {"log", 1, 4, math_log, logl},
    {"log1p", 1.1, 4, math_log1p, log1pl},
    {"tanh", 1.5, 20, math_tanh, tanhl},
    {"erf", 1.5, 7, math_erf, erfl},
    {"sin", 2.5, 1e7, math_sin, sinl},
    {"cos", 2.5, 1e7, math_cos, cosl},
    {"tan", 4, 1e7, math_tan, tanl},
    {"cbrt", 1.1, 1e3, math_cbrt, cbrtl},
    {"atan2", 2.5, 4, .binary = math_atan2, atan2l},
    {"floor", 0, 1e3, math_floor, floorl},
    {"ceil", 0, 1e3, math_ceil, ceill},
    {"round_away", 0, 1e3, math_round_away, roundl},
    {"round_even", 0, 1e3, math_round_even, nearbyintl},
    {"pow", 1.5, 300, .binary = math_pow, powl},
    {"remainder", 0, 1e3, .binary = math_remainder, fmodl},
};

static const double edges[] = {0,
                               1,
                               2,
                               3,
                               0.5,
                               2.5,
                               M_PI,
                               M_PI_2,
                               NAN,
                               DBL_MAX,
                               FLT_MAX,
                               INFINITY,
                               DBL_MIN,
                               DBL_TRUE_MIN,
                               1e22,
                               FLT_TRUE_MIN,
                               0x1.6ac5b262ca1ffp+849 /* The f64 nearest a multiple of pi / 2. */};

static void build_functions(builder *b, void *context) {
  for (const function *f = functions; f < functions + COUNT_OF(functions); f++) {
    array arrays[3];
    native_open_function(b, arena_printf(b->arena, "own_%s", f->name),
                         *(const bool *)context ? b->f32 : b->f64, arrays);
    affine lanes = affine_lanes(b, WIDTH);
    ssa x = array_load(b, &arrays[0], lanes), y = array_load(b, &arrays[1], lanes);
    array_store(b, &arrays[2], lanes, f->unary ? f->unary(b, x) : f->binary(b, x, y));
    function_close(b);
  }
}

static double sample(uint64_t *seed, const function *f, dtype type) {
  uint64_t bits = random_next(seed);
  switch (random_between(seed, 0, 5)) {
    case 0: return scalar_load(type, &bits, 0).f;
    case 1: return copysign(edges[bits % COUNT_OF(edges)], random_real(seed));
    case 2: return round(random_real(seed) * 40) / 2;
    case 3: return random_real(seed) * 2;
    default: return ldexp(random_real(seed) * f->span, -(int)(bits % 12));
  }
}

static double error_in_ulps(double actual, long double exact, bool is_single) {
  double rounded = is_single ? (float)exact : (double)exact;
  if (isnan(rounded) || isnan(actual)) return isnan(rounded) == isnan(actual) ? 0 : INFINITY;
  if (!signbit(rounded) != !signbit(actual)) return INFINITY;
  if (isinf(rounded) || exact == 0) return actual == rounded ? 0 : INFINITY;
  int exponent = (int)max64(ilogbl(exact), (is_single ? FLT_MIN_EXP : DBL_MIN_EXP) - 1);
  int digits = is_single ? FLT_MANT_DIG : DBL_MANT_DIG;
  return (double)ldexpl(fabsl(actual - exact), digits - 1 - exponent);
}

static double worst_error(const function *f, native_fn *own, dtype type) {
  uint64_t seed = 1;
  double worst = 0;
  for (int n = 0; n < SAMPLES / WIDTH; n++) {
    double xs[WIDTH], ys[WIDTH], results[WIDTH];
    for (int i = 0; i < WIDTH; i++) {
      scalar_store(type, xs, i, (scalar){.f = sample(&seed, f, type)});
      scalar_store(type, ys, i, (scalar){.f = sample(&seed, f, type)});
    }
    own(xs, ys, results);
    for (int i = 0; i < WIDTH; i++) {
      double x = scalar_load(type, xs, i).f, y = scalar_load(type, ys, i).f;
      double actual = scalar_load(type, results, i).f;
      long double exact = f->unary ? f->unary_reference(x) : f->binary_reference(x, y);
      double error = error_in_ulps(actual, exact, type == DTYPE_F32);
      if (error > f->bound && error > worst)
        print_error("%s(%a, %a) is %a, not %La\n", f->name, x, y, actual, exact);
      worst = fmax(worst, error);
    }
  }
  return worst;
}

static void check_functions(const char *target_name, dtype type) {
  bool is_single = type == DTYPE_F32, are_within_bounds = true;
  native_library library = native_load(target_name, build_functions, &is_single);
  for (const function *f = functions; f < functions + COUNT_OF(functions); f++) {
    char name[32];
    snprintf(name, sizeof name, "own_%s", f->name);
    double worst = worst_error(f, native_find(library, name), type);
    print_message("%-12s %s %-10s %.2f ulp\n", target_name, dtype_name(type), f->name, worst);
    are_within_bounds &= worst <= f->bound;
  }
  native_unload(library);
  assert_true(are_within_bounds);
}

static void f32_errors_are_bounded(void **state) { check_functions(*state, DTYPE_F32); }
static void f64_errors_are_bounded(void **state) { check_functions(*state, DTYPE_F64); }

int main(void) {
  const struct CMUnitTest tests[] = {
      cmocka_unit_test_prestate(f32_errors_are_bounded, "cpu"),
      cmocka_unit_test_prestate(f64_errors_are_bounded, "cpu"),
      cmocka_unit_test_prestate(f32_errors_are_bounded, "cpu-portable"),
      cmocka_unit_test_prestate(f64_errors_are_bounded, "cpu-portable"),
  };
  return cmocka_run_group_tests(tests, NULL, NULL);
}
