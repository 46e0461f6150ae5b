/* Growable arrays in an arena. A zeroed one is empty. Growing moves the items. */
#pragma once

#include <string.h>

#include "base/arena.h"

#define VEC(type)        \
  struct {               \
    type *at;            \
    int count, capacity; \
  }

typedef VEC(int) int_vec;

/* Returns `items`, moved if need be so that there is room for one more. */
static inline void *vec_make_room(arena *a, void *items, int count, int *capacity, size_t size) {
  if (count < *capacity) return items;
  if (__builtin_add_overflow(count, count ? count : 4, capacity)) arena_exhausted(a);
  void *larger = arena_alloc(a, *capacity, size);
  if (count) memcpy(larger, items, count * size);
  return larger;
}

#define VEC_PUSH(a, vec, ...)                                                                   \
  do {                                                                                          \
    __auto_type vec_ = vec;                                                                     \
    __typeof__(*vec_->at) item_ = __VA_ARGS__;                                                  \
    vec_->at = (__typeof__(vec_->at))vec_make_room(a, (void *)vec_->at, vec_->count,            \
                                                   &vec_->capacity, sizeof(__typeof__(item_))); \
    vec_->at[vec_->count++] = item_;                                                            \
  } while (0)

#define VEC_POP(vec) ((vec)->at[--(vec)->count])
#define VEC_LAST(vec) ((vec)->at[(vec)->count - 1])

/* `item` points at each item in turn. The vector must not grow meanwhile. */
#define VEC_FOR_EACH(item, vec) \
  for (__typeof__(*(vec)->at) *item = (vec)->at; item && item < (vec)->at + (vec)->count; item++)
