/* A binary heap. */
#include "base/heap.h"

void heap_push(arena *a, heap *h, int64_t key) {
  VEC_PUSH(a, h, key);
  int hole = h->count - 1;
  for (; hole > 0 && h->at[(hole - 1) / 2] > key; hole = (hole - 1) / 2)
    h->at[hole] = h->at[(hole - 1) / 2];
  h->at[hole] = key;
}

int64_t heap_pop(heap *h) {
  int64_t smallest = h->at[0], moved = VEC_POP(h);
  int hole = 0;
  for (int child = 1; child < h->count; hole = child, child = 2 * hole + 1) {
    if (child + 1 < h->count && h->at[child + 1] < h->at[child]) child++;
    if (moved <= h->at[child]) break;
    h->at[hole] = h->at[child];
  }
  h->at[hole] = moved;
  return smallest;
}
