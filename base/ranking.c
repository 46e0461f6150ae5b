/* A stable sort on top of qsort. */
#include "base/ranking.h"

#include <stdlib.h>
#include <string.h>

typedef struct {
  uint64_t size;
  size_t position;
  void *item;
} ranked;

static int compare_ranked(const void *a, const void *b) {
  const ranked *x = a, *y = b;
  if (x->size != y->size) return x->size > y->size ? -1 : 1;
  return (x->position > y->position) - (x->position < y->position);
}

void rank_by_offset(arena *scratch, void **items, size_t count, size_t offset) {
  ranked *all = ARENA_ARRAY(scratch, ranked, count);
  for (size_t i = 0; i < count; i++) {
    all[i] = (ranked){.position = i, .item = items[i]};
    memcpy(&all[i].size, (const char *)items[i] + offset, sizeof all[i].size);
  }
  qsort(all, count, sizeof *all, compare_ranked);
  for (size_t i = 0; i < count; i++) items[i] = all[i].item;
}
