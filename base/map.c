/* Open addressing with linear probing, at most half full. */
#include "base/map.h"

#include <string.h>
#include <xxhash.h>

struct map_entry {
  uint64_t hash;
  const void *key; /* NULL in a free entry. */
  size_t key_size;
  void *value;
};

static map_entry *probe(const map *m, uint64_t hash, const void *key, size_t key_size) {
  for (size_t i = hash;; i++) {
    map_entry *entry = &m->entries[i & (m->capacity - 1)];
    if (!entry->key) return entry;
    if (entry->hash == hash && entry->key_size == key_size && !memcmp(entry->key, key, key_size))
      return entry;
  }
}

static void grow(arena *a, map *m) {
  map old = *m;
  m->capacity = old.capacity ? 2 * old.capacity : 16;
  m->entries = ARENA_ARRAY(a, map_entry, m->capacity);
  for (size_t i = 0; i < old.capacity; i++) {
    const map_entry *entry = &old.entries[i];
    if (entry->key) *probe(m, entry->hash, entry->key, entry->key_size) = *entry;
  }
}

void *map_get(const map *m, const void *key, size_t key_size) {
  return m->count ? probe(m, XXH3_64bits(key, key_size), key, key_size)->value : NULL;
}

void **map_slot(arena *a, map *m, const void *key, size_t key_size) {
  if (2 * m->count >= m->capacity) grow(a, m);
  uint64_t hash = XXH3_64bits(key, key_size);
  map_entry *entry = probe(m, hash, key, key_size);
  if (!entry->key) {
    *entry = (map_entry){hash, arena_copy(a, key, key_size, 1), key_size};
    m->count++;
  }
  return &entry->value;
}
