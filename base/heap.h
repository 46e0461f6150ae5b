/* A priority queue of integers in an arena, smallest first. A zeroed one is empty. */
#pragma once

#include <stdint.h>

#include "base/vec.h"

typedef VEC(int64_t) heap;

void heap_push(arena *a, heap *h, int64_t key);
int64_t heap_pop(heap *h);
