/* Tolerances, and the message for a difference. */
#include "tests/support/judge.h"

#include <inttypes.h>
#include <math.h>

#include "tests/support/inputs.h"

typedef struct {
  double last_place; /* Of 1. */
  double least;
  double roundings; /* The 16-bit types are summed in f32, so fewer of theirs add up. */
} precision;

static const precision precisions[DTYPE_LIMIT] = {
    [DTYPE_BF16] = {0x1p-7, 0x1p-133, 3},
    [DTYPE_F16] = {0x1p-10, 0x1p-24, 3},
    [DTYPE_F32] = {0x1p-23, 0x1p-149, 128},
    [DTYPE_F64] = {0x1p-52, 0x1p-1074, 128},
};

typedef struct {
  bool is_exact, is_elementwise;
  double coarsest;
} standard;

static standard standard_for(arena *a, const hlo_module *module, bool is_exact) {
  standard s = {is_exact};
  hlo_computation_vec computations = hlo_module_computations(module, a);
  VEC_FOR_EACH(computation, &computations) {
    HLO_FOR_EACH(instr, *computation) {
      const precision *p = &precisions[dtype_part(instr->shape->type)];
      s.coarsest = fmax(s.coarsest, p->last_place * p->roundings);
      s.is_elementwise |=
          instr->op == HLO_PARAMETER && p->least > 0 && inputs_span_whole_type(instr);
    }
  }
  return s;
}

static double typical_size(dtype type, const void *elements, int64_t count) {
  double squares = 0;
  for (int64_t i = 0; i < count; i++) {
    double x = scalar_load(type, elements, i).f;
    if (isfinite(x)) squares += x * x;
  }
  return sqrt(squares / (double)count);
}

static bool reals_agree(const standard *s, dtype type, double typical, double got, double wanted) {
  if (isnan(got) || isnan(wanted)) return isnan(got) && isnan(wanted);
  if (got == 0 && wanted != 0 && fabs(wanted) < inputs_least_kept(type)) return true;
  if (s->is_exact || isinf(wanted)) return got == wanted && !signbit(got) == !signbit(wanted);
  const precision *p = &precisions[type];
  double allowed = s->is_elementwise ? 3 * fmax(fabs(wanted) * p->last_place, p->least)
                                     : s->coarsest * (fabs(wanted) + typical);
  return fabs(got - wanted) <= allowed;
}

static const char *element_text(arena *a, dtype type, scalar x) {
  if (dtype_is(type, DTYPE_FLOAT)) return arena_printf(a, "%.17g", x.f);
  return arena_printf(a, dtype_is(type, DTYPE_SIGNED) ? "%" PRId64 : "%" PRIu64, x.u);
}

static meshc_error *judge_result(arena *a, const standard *s, const hlo_value *actual,
                                 const hlo_value *expected) {
  dtype type = dtype_part(expected->shape->type);
  int parts = dtype_bytes(expected->shape->type) / dtype_bytes(type);
  int64_t count = expected->shape->count * parts;
  bool is_float = dtype_is(type, DTYPE_FLOAT);
  double typical = is_float ? typical_size(type, expected->data, count) : 0;
  for (int64_t i = 0; i < count; i++) {
    scalar got = scalar_load(type, actual->data, i), wanted = scalar_load(type, expected->data, i);
    if (is_float ? reals_agree(s, type, typical, got.f, wanted.f) : got.u == wanted.u) continue;
    return error_new(MESHC_INTERNAL, "element %" PRId64 " of a %s is %s, but should be %s",
                     i / parts, hlo_shape_string(a, expected->shape), element_text(a, type, got),
                     element_text(a, type, wanted));
  }
  return NULL;
}

meshc_error *judge_results(arena *a, const hlo_module *module, bool is_exact,
                           const value_list *actual, const value_list *expected) {
  standard s = standard_for(a, module, is_exact);
  const hlo_instr *root = module->entry->root;
  bool is_flat_tuple = root->op == HLO_TUPLE && root->num_operands == expected->count;
  for (int i = 0; i < expected->count; i++)
    TRY_WITH(judge_result(a, &s, &actual->at[i], &expected->at[i]), "in result %d, %s", i,
             (is_flat_tuple ? root->operands[i] : root)->name);
  return NULL;
}
