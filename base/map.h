/* A hash map from byte strings to pointers, in an arena. A zeroed one is empty. It cannot be
 * iterated over, so no output depends on its order. */
#pragma once

#include <stdint.h>

#include "base/arena.h"

typedef struct map_entry map_entry;

typedef struct {
  map_entry *entries;
  size_t count, capacity;
} map;

/* NULL if `key` is absent. */
void *map_get(const map *m, const void *key, size_t key_size);

/* Where the value for `key` is kept: NULL at first. The key is copied. The address holds until the
 * next call that adds a key. */
void **map_slot(arena *a, map *m, const void *key, size_t key_size);
