/* The op table. */
#include "hlo/op.h"

enum {
  FLOAT = DTYPE_FLOAT,
  INTEGER = DTYPE_INTEGER,
  REAL = FLOAT | INTEGER,
  INEXACT = FLOAT | DTYPE_COMPLEX,
  NUMBER = REAL | DTYPE_COMPLEX,
  LOGICAL = INTEGER | DTYPE_BOOLEAN,
  ANY = NUMBER | DTYPE_BOOLEAN,
};

const hlo_op_info hlo_ops[HLO_NUM_OPS] = {
#define HLO_OP(id, text, operands, traits, types, shape, factors) {text, operands, traits, types},
#include "hlo/ops.def"
#undef HLO_OP
};

bool hlo_op_is_custom_call(hlo_op op) {
  return op == HLO_CONSTRAINT || strncmp(hlo_ops[op].name, "meshc.", strlen("meshc.")) == 0;
}

hlo_op hlo_op_named(const char *name, bool custom_call) {
  for (hlo_op op = 0; op < HLO_NUM_OPS; op++)
    if (strcmp(hlo_ops[op].name, name) == 0 && hlo_op_is_custom_call(op) == custom_call) return op;
  return HLO_NUM_OPS;
}

scalar hlo_op_identity(hlo_op op, dtype type) {
  bool is_float = dtype_is(type, INEXACT);
  switch (op) {
    case HLO_MULTIPLY: return is_float ? (scalar){.f = 1} : (scalar){.u = 1};
    case HLO_MAXIMUM: return scalar_lowest(type);
    case HLO_MINIMUM: return scalar_highest(type);
    case HLO_AND: return dtype_is(type, DTYPE_SIGNED) ? (scalar){.i = -1} : scalar_highest(type);
    default: return is_float ? (scalar){.f = -0.0, .imaginary = -0.0} : (scalar){.u = 0};
  }
}
