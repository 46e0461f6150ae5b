/* Packs the temporaries into one arena: each, in some order, takes the lowest gap that is free for
 * its whole lifetime. Several orders are tried and the smallest arena is kept. If that is well
 * above the most bytes alive at once, each is tried again with those that stuck out placed sooner.
 *
 * Taken offsets are kept in a segment tree over the steps. Neighbouring ranges merge, so a stack of
 * saved activations counts as one, and a query never visits each buffer that it overlaps. */
#include <stdlib.h>

#include "base/integers.h"
#include "passes/planner.h"

enum { MAX_PROMOTIONS = 12, ITEMS_TO_PROMOTE = 20000 };

typedef struct {
  int64_t start, end;
} range;

/* Ascending, and apart from each other. */
typedef VEC(range) range_set;

typedef struct {
  range_set throughout; /* Taken at every step of the node, and not so in its parent. */
  range_set sometime;   /* Those of this node and all below it. */
} node;

typedef struct {
  arena *scratch;
  node *nodes;
  int leaves;
} timeline;

typedef struct {
  plan_buffer *buffer;
  int number;
  int64_t bytes, offset;
  double priority;
} item;

/* The first range that ends at or after `offset`. */
static int first_reaching(const range_set *set, int64_t offset) {
  int low = 0, high = set->count;
  while (low < high) {
    int middle = (low + high) / 2;
    if (set->at[middle].end < offset)
      low = middle + 1;
    else
      high = middle;
  }
  return low;
}

static void add_range(arena *a, range_set *set, range added) {
  int first = first_reaching(set, added.start), past = first;
  for (; past < set->count && set->at[past].start <= added.end; past++)
    added = (range){min64(added.start, set->at[past].start), max64(added.end, set->at[past].end)};
  int after = set->count - past;
  if (past == first) VEC_PUSH(a, set, added);
  memmove(set->at + first + 1, set->at + past, after * sizeof added);
  set->at[first] = added;
  set->count = first + 1 + after;
}

enum { MAX_VISITED = 4 * 32 };

/* The nodes that make up a lifetime, and their ancestors. */
typedef struct {
  int count;
  node *nodes[MAX_VISITED];
  bool is_inside[MAX_VISITED];
} cover;

static void find_cover(const timeline *t, int index, int low, int high, const plan_buffer *buffer,
                       cover *out) {
  if (high <= buffer->first_step || low > buffer->last_step) return;
  bool is_inside = low >= buffer->first_step && high - 1 <= buffer->last_step;
  out->nodes[out->count] = &t->nodes[index];
  out->is_inside[out->count++] = is_inside;
  if (is_inside) return;
  find_cover(t, 2 * index, low, (low + high) / 2, buffer, out);
  find_cover(t, 2 * index + 1, (low + high) / 2, high, buffer, out);
}

static int64_t lowest_gap(const cover *c, int64_t bytes) {
  int64_t offset = 0;
  for (int i = 0, clear = 0; clear < c->count; i = (i + 1) % c->count, clear++) {
    const range_set *taken = c->is_inside[i] ? &c->nodes[i]->sometime : &c->nodes[i]->throughout;
    for (int r = first_reaching(taken, offset + 1);
         r < taken->count && taken->at[r].start < offset + bytes; r++) {
      offset = taken->at[r].end;
      clear = 0;
    }
  }
  return offset;
}

static int compare_items(const void *a, const void *b) {
  const item *x = a, *y = b;
  if (x->priority != y->priority) return x->priority > y->priority ? -1 : 1;
  return x->number - y->number;
}

static int64_t pack_in_order(timeline *t, item *items, int count) {
  for (int i = 0; i < 2 * t->leaves; i++)
    t->nodes[i].throughout.count = t->nodes[i].sometime.count = 0;
  qsort(items, count, sizeof *items, compare_items);
  int64_t size = 0;
  for (item *next = items; next < items + count; next++) {
    cover c = {0};
    find_cover(t, 1, 0, t->leaves, next->buffer, &c);
    next->offset = lowest_gap(&c, next->bytes);
    range taken = {next->offset, saturating_add(next->offset, next->bytes)};
    for (int i = 0; i < c.count; i++) {
      add_range(t->scratch, &c.nodes[i]->sometime, taken);
      if (c.is_inside[i]) add_range(t->scratch, &c.nodes[i]->throughout, taken);
    }
    size = max64(size, taken.end);
  }
  return size;
}

typedef enum { BY_SIZE, BY_LIFETIME, BY_AREA, NUM_ORDERS } order;

static double priority_of(const item *it, order by) {
  double steps = it->buffer->last_step - it->buffer->first_step + 1, bytes = (double)it->bytes;
  return by == BY_SIZE ? bytes - 1 / steps : by == BY_LIFETIME ? steps - 1 / bytes : bytes * steps;
}

/* Those that stuck out move halfway to the front. */
static void promote_highest(item *items, int count, int64_t bound) {
  for (int i = 0; i < count; i++)
    items[i].priority = items[i].offset + items[i].bytes > bound ? -i / 2.0 + 0.25 : -i;
}

void plan_pack_space(plan *p, plan_space space, int64_t alignment, arena *scratch) {
  int64_t *best = space == PLAN_TEMP ? &p->arena_bytes : &p->host_arena_bytes;
  VEC(item) items = {0};
  VEC_FOR_EACH(buffer, &p->buffers)
    if ((*buffer)->space == space && (*buffer)->bytes)
      VEC_PUSH(scratch, &items,
               (item){*buffer, items.count, round_up((*buffer)->bytes, alignment)});
  *best = items.count ? INT64_MAX : 0;
  if (!items.count) return;
  timeline t = {scratch, .leaves = 1};
  while (t.leaves < p->num_steps) t.leaves *= 2;
  t.nodes = ARENA_ARRAY(scratch, node, 2 * (size_t)t.leaves);
  int64_t bound = plan_most_live_bytes_in(p, space, alignment, scratch);
  int promotions = (int)min64(MAX_PROMOTIONS, ITEMS_TO_PROMOTE / (items.count + 1));
  for (int round = 0; round < NUM_ORDERS * (1 + promotions); round++) {
    if (*best - bound <= bound / (round < NUM_ORDERS ? 512 : 64)) break;
    int again = round < NUM_ORDERS ? 0 : (round - NUM_ORDERS) % promotions;
    order by = round < NUM_ORDERS ? round : (round - NUM_ORDERS) / promotions;
    if (again)
      promote_highest(items.at, items.count, bound);
    else
      VEC_FOR_EACH(it, &items) it->priority = priority_of(it, by);
    int64_t size = pack_in_order(&t, items.at, items.count);
    if (size >= *best) continue;
    *best = size;
    VEC_FOR_EACH(it, &items) it->buffer->offset = it->offset;
  }
}

void plan_pack(plan *p, int64_t alignment, arena *scratch) {
  plan_pack_space(p, PLAN_TEMP, alignment, scratch);
  plan_pack_space(p, PLAN_HOST_TEMP, alignment, scratch);
}
