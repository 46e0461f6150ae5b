/* Ordering things by size, the same way on every run. */
#pragma once

#include <stdint.h>

#include "base/arena.h"

/* Sorts pointers to structs by a uint64_t member, largest first. Equals keep their order. */
#define RANK_BY(scratch, items, count, member) \
  rank_by_offset(scratch, (void **)(items), count, offsetof(__typeof__(**(items)), member))
void rank_by_offset(arena *scratch, void **items, size_t count, size_t offset);
