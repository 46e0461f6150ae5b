/* Tells things apart by their descriptions. Numbers follow the order of first appearance, so they
 * are the same on every run even where a description holds addresses. */
#pragma once

#include <xxhash.h>

#include "base/map.h"
#include "base/text.h"

/* Start one as `(numbering){.key = {a}}`. */
typedef struct {
  text key; /* The description, for the caller to add to. */
  map known;
  int count;
} numbering;

/* From 0. Empties the key for the next description. */
static inline int numbering_take(numbering *n) {
  int **known = (int **)map_slot(n->key.arena, &n->known, n->key.chars, n->key.length);
  n->key.length = 0;
  if (!*known) {
    *known = ARENA_NEW(n->key.arena, int);
    **known = n->count++;
  }
  return **known;
}

/* A sum of these describes a collection of pairs, in whatever order. */
static inline uint64_t numbering_term(int first, int second) {
  return XXH3_64bits((int[]){first, second}, sizeof(int[2]));
}
