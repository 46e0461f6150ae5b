/* The arithmetic of reducing collectives. 16-bit floats are totalled in f32 and rounded once. */
#include "runtime/cpu/cpu.h"

#define AS_IS(value) (value)
#define IS_NAN(value) __builtin_isnan((double)(value))
#define FROM_F16(bits) ((float)float_from_bits(DTYPE_F16, bits))
#define TO_F16(value) float_to_bits(DTYPE_F16, value)

#define COMBINE(name, stored, total, load, result)                        \
  static void name(cpu_totals *totals, const void *elements, int count) { \
    __typeof__(total) *restrict to = (void *)totals->bytes;               \
    const stored *restrict from = elements;                               \
    for (int i = 0; i < count; i++) {                                     \
      total b = load(from[i]);                                            \
      to[i] = (total)(result);                                            \
    }                                                                     \
  }

/* `wrapping` is the type to add and multiply in: signed overflow would be undefined. A NaN wins a
 * minimum or a maximum. */
#define REDUCER(name, stored, total, wrapping, load, store)                        \
  COMBINE(name##_start, stored, total, load, b)                                    \
  COMBINE(name##_sum, stored, total, load, (wrapping)to[i] + (wrapping)b)          \
  COMBINE(name##_product, stored, total, load, (wrapping)to[i] * (wrapping)b)      \
  COMBINE(name##_min, stored, total, load, b < to[i] || IS_NAN(b) ? b : to[i])     \
  COMBINE(name##_max, stored, total, load, b > to[i] || IS_NAN(b) ? b : to[i])     \
  static void name##_finish(const cpu_totals *totals, void *elements, int count) { \
    const total *restrict from = (const void *)totals->bytes;                      \
    __typeof__(stored) *restrict to = elements;                                    \
    for (int i = 0; i < count; i++) to[i] = store(from[i]);                        \
  }                                                                                \
  static const cpu_reducer name##_reducer = {                                      \
      name##_start, {name##_sum, name##_product, name##_min, name##_max}, name##_finish};

REDUCER(s8, int8_t, int8_t, uint32_t, AS_IS, AS_IS)
REDUCER(s16, int16_t, int16_t, uint32_t, AS_IS, AS_IS)
REDUCER(s32, int32_t, int32_t, uint32_t, AS_IS, AS_IS)
REDUCER(s64, int64_t, int64_t, uint64_t, AS_IS, AS_IS)
REDUCER(u8, uint8_t, uint8_t, uint32_t, AS_IS, AS_IS)
REDUCER(u16, uint16_t, uint16_t, uint32_t, AS_IS, AS_IS)
REDUCER(u32, uint32_t, uint32_t, uint32_t, AS_IS, AS_IS)
REDUCER(u64, uint64_t, uint64_t, uint64_t, AS_IS, AS_IS)
REDUCER(f16, uint16_t, float, float, FROM_F16, TO_F16)
REDUCER(bf16, uint16_t, float, float, bf16_to_float, bf16_from_float)
REDUCER(f32, float, float, float, AS_IS, AS_IS)
REDUCER(f64, double, double, double, AS_IS, AS_IS)

const cpu_reducer *cpu_reducer_for(dtype type) {
  static const cpu_reducer *const reducers[DTYPE_LIMIT] = {
      [DTYPE_PRED] = &u8_reducer,  [DTYPE_S8] = &s8_reducer,   [DTYPE_S16] = &s16_reducer,
      [DTYPE_S32] = &s32_reducer,  [DTYPE_S64] = &s64_reducer, [DTYPE_U8] = &u8_reducer,
      [DTYPE_U16] = &u16_reducer,  [DTYPE_U32] = &u32_reducer, [DTYPE_U64] = &u64_reducer,
      [DTYPE_F16] = &f16_reducer,  [DTYPE_F32] = &f32_reducer, [DTYPE_F64] = &f64_reducer,
      [DTYPE_BF16] = &bf16_reducer};
  return reducers[type];
}
