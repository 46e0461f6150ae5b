/* Propagation settles each conflict at one op. It keeps a sequence split through a matmul, say,
 * since gathering one weight is cheaper than gathering the input, although that would serve the
 * whole block.
 *
 * Dimensions that factors join form a family: the batch, the sequence, one layer's heads. A trade
 * moves digits from one family to another in every array that has both. Each matmul that sends
 * something proposes trades among its own factors, and the one that saves most over all the ops
 * that it touches is made. It must save time as well as bytes: a matmul waits for an activation,
 * but a weight can arrive while another runs. */
#include "spmd/trade.h"

#include <math.h>
#include <stdlib.h>

#include "base/integers.h"
#include "spmd/split.h"

/* The estimate is not exact, so a trade has to be a clear win. */
static const double least_saving = 1.0 / 3;

typedef struct {
  int parent;
  VEC(spmd_slot *) members; /* Of a root: those that may change. */
} family;

typedef struct {
  spmd_graph *graph;
  const hlo_mesh *mesh;
  family *families;
  int *first_family;              /* By slot: that of its dimension 0, which the others follow. */
  const hlo_sharding **shardings; /* By slot, interned. */
  spmd_sharding_vec *copies;      /* By slot, during one estimate. */
  bool *follows_matmul, *feeds_matmul; /* By slot. */
  int *kinds;                          /* By link: equal where the same shardings cost the same. */
  map known_kinds, known_outcomes, tried;
  text key;
  int64_t reach; /* The most arrays that a trade may change, for now. */
} trader;

typedef struct {
  int giver, taker;
  hlo_digits digits; /* The last of the giver's. */
} trade;

typedef struct {
  spmd_slot *slot;
  const hlo_sharding *sharding;
} change;

typedef VEC(change) change_vec;

/* How the partitioner would compute one op. */
typedef struct {
  spmd_cost cost;
  const hlo_sharding **needed; /* By array. */
} outcome;

static int family_of(const trader *t, const spmd_slot *slot, int dim) {
  int at = t->first_family[slot->id] + dim;
  for (family *all = t->families; all[at].parent != at; at = all[at].parent)
    all[at].parent = all[all[at].parent].parent;
  return at;
}

/* A dimension that holds several factors belongs with the major one. */
static bool leads_dim(const spmd_rule *rule, const spmd_factor *factor, int array) {
  for (const spmd_factor *earlier = rule->factors.at; earlier < factor; earlier++)
    if (earlier->dims[array] == factor->dims[array]) return false;
  return factor->dims[array] != SPMD_NO_DIM;
}

/* Joins the factor's dimensions, and returns their family, or -1 if none of them has a slot. */
static int join_factor(const trader *t, const spmd_link *link, const spmd_factor *factor) {
  int root = -1;
  for (int array = 0; array < link->rule->num_arrays; array++) {
    if (!link->slots[array] || !leads_dim(link->rule, factor, array)) continue;
    int own = family_of(t, link->slots[array], factor->dims[array]);
    if (root < 0) root = own;
    t->families[own].parent = root;
  }
  return root;
}

/* No family crosses into a shard_map, so no trade brings a manual digit there. */
static void find_families(trader *t) {
  spmd_slot **slots = t->graph->all_slots.at;
  arena *a = t->graph->scratch;
  int count = 0;
  for (int i = 0; i < t->graph->all_slots.count; i++) {
    t->first_family[i] = count;
    count += slots[i]->sharding.rank;
  }
  t->families = ARENA_ARRAY(a, family, count);
  for (int i = 0; i < count; i++) t->families[i].parent = i;
  VEC_FOR_EACH(link, &t->graph->links)
    VEC_FOR_EACH(factor, &link->rule->factors)
      if (!link->rule->manual) join_factor(t, link, factor);
  for (int i = 0; i < t->graph->all_slots.count; i++) {
    for (int d = 0; slots[i]->free_dims && d < slots[i]->sharding.rank; d++) {
      family *own = &t->families[family_of(t, slots[i], d)];
      if (!own->members.count || VEC_LAST(&own->members) != slots[i])
        VEC_PUSH(a, &own->members, slots[i]);
    }
  }
}

/* Marks what is downstream of a matmul, or upstream. Twice, to get round loops. */
static bool *find_linked_to_matmuls(const spmd_graph *graph, bool downstream) {
  bool *marked = ARENA_ARRAY(graph->scratch, bool, graph->all_slots.count);
  for (int step = 0, count = graph->first_donation; step < 2 * count; step++) {
    const spmd_link *link = &graph->links.at[downstream ? step % count : count - 1 - step % count];
    bool is_linked = link->rule->urgency == SPMD_COMBINES_ARRAYS;
    for (int i = 0; i < link->rule->num_arrays; i++)
      if (link->slots[i] && (i < link->rule->num_operands) == downstream)
        is_linked |= marked[link->slots[i]->id];
    for (int i = 0; i < link->rule->num_arrays; i++)
      if (link->slots[i] && (i < link->rule->num_operands) != downstream)
        marked[link->slots[i]->id] |= is_linked;
  }
  return marked;
}

/* A weight can be fetched early, and a gradient sent off late. */
static bool can_overlap(const trader *t, const spmd_slot *slot) {
  return slot && !(t->follows_matmul[slot->id] && t->feeds_matmul[slot->id]);
}

static int kind_of(trader *t, int index) {
  if (t->kinds[index]) return t->kinds[index];
  const spmd_rule *rule = t->graph->links.at[index].rule;
  hlo_op op = rule->instr ? rule->instr->op : HLO_COPY;
  t->key.length = 0;
  TEXT_ADD_VALUE(&t->key, op);
  TEXT_ADD_VALUE(&t->key, rule->combiner);
  if (rule->manual) TEXT_ADD_VALUE(&t->key, index);
  text_add_bytes(&t->key, (const void *)rule->shapes, rule->num_arrays * sizeof(hlo_shape *));
  for (int i = 0; i < rule->num_arrays; i++) {
    bool overlaps = can_overlap(t, t->graph->links.at[index].slots[i]);
    TEXT_ADD_VALUE(&t->key, overlaps);
  }
  VEC_FOR_EACH(factor, &rule->factors) {
    TEXT_ADD_VALUE(&t->key, factor->kind);
    text_add_bytes(&t->key, factor->dims, rule->num_arrays);
  }
  void **known = map_slot(t->graph->scratch, &t->known_kinds, t->key.chars, t->key.length);
  if (!*known) *known = &t->kinds[index], t->kinds[index] = index + 1;
  return t->kinds[index] = *(int *)*known;
}

static const outcome *find_outcome(const trader *t, const spmd_link *link) {
  arena *a = t->graph->scratch;
  const spmd_rule *rule = link->rule;
  spmd_array *arrays = ARENA_ARRAY(a, spmd_array, rule->num_arrays);
  for (int i = 0; i < rule->num_arrays; i++)
    if (link->slots[i])
      arrays[i] = (spmd_array){t->shardings[link->slots[i]->id], t->copies[link->slots[i]->id],
                               .can_overlap = can_overlap(t, link->slots[i])};
  spmd_split split = spmd_choose_split(t->mesh, rule, arrays, SPMD_TO_COMPUTE);
  outcome found = {spmd_split_cost(t->mesh, rule, arrays, &split),
                   ARENA_ARRAY(a, const hlo_sharding *, rule->num_arrays)};
  for (int i = 0; i < rule->num_arrays; i++) {
    hlo_sharding needed = spmd_sharding_under(t->mesh, rule, &split, i);
    found.needed[i] = hlo_intern_sharding(t->graph->module, &needed);
  }
  return ARENA_COPY(a, outcome, &found, 1);
}

/* Layers repeat, so most outcomes are known already. */
static const outcome *outcome_of(trader *t, int index) {
  const spmd_link *link = &t->graph->links.at[index];
  int kind = kind_of(t, index);
  t->key.length = 0;
  TEXT_ADD_VALUE(&t->key, kind);
  for (int i = 0; i < link->rule->num_arrays; i++) {
    const spmd_slot *slot = link->slots[i];
    int count = slot ? t->copies[slot->id].count : -1;
    TEXT_ADD_VALUE(&t->key, count);
    if (slot) TEXT_ADD_VALUE(&t->key, t->shardings[slot->id]);
    for (int k = 0; k < count; k++) TEXT_ADD_VALUE(&t->key, t->copies[slot->id].at[k]);
  }
  void **known = map_slot(t->graph->scratch, &t->known_outcomes, t->key.chars, t->key.length);
  if (!*known) *known = (void *)find_outcome(t, link);
  return *known;
}

static void note_copy(const trader *t, const spmd_slot *slot, const hlo_sharding *sharding) {
  if (!slot || sharding == t->shardings[slot->id]) return;
  VEC_FOR_EACH(copy, &t->copies[slot->id])
    if (*copy == sharding) return;
  VEC_PUSH(t->graph->scratch, &t->copies[slot->id], sharding);
}

/* As in the partitioner, an operand that has been resharded for one op is there for later ones. */
static spmd_cost estimate(trader *t, const int_vec *links) {
  spmd_cost total = {0};
  VEC_FOR_EACH(index, links) {
    const spmd_link *link = &t->graph->links.at[*index];
    const outcome *own = outcome_of(t, *index);
    total.traffic += link->runs * own->cost.traffic;
    total.overlapping += link->runs * own->cost.overlapping;
    total.work += link->runs * own->cost.work;
    for (int i = 0; i < link->rule->num_operands; i++) note_copy(t, link->slots[i], own->needed[i]);
  }
  VEC_FOR_EACH(index, links) {
    const spmd_link *link = &t->graph->links.at[*index];
    for (int i = 0; i < link->rule->num_operands; i++)
      if (link->slots[i]) t->copies[link->slots[i]->id].count = 0;
  }
  return total;
}

static bool ends_with(const hlo_digits *list, const hlo_digits *end) {
  if (list->count < end->count) return false;
  hlo_digits own = hlo_digits_range(list, list->count - end->count, list->count);
  return hlo_digits_equal(&own, end);
}

/* NULL if the trade does not concern the slot. */
static const hlo_sharding *traded(const trader *t, const trade *deal, const spmd_slot *slot) {
  hlo_sharding sharding = *t->shardings[slot->id];
  hlo_digits *from = NULL, *to = NULL;
  for (int d = sharding.rank - 1; d >= 0; d--) {
    if (!(slot->free_dims >> d & 1)) continue;
    int own = family_of(t, slot, d);
    if (own == deal->giver && ends_with(&sharding.dims[d], &deal->digits))
      from = &sharding.dims[d];
    else if (own == deal->taker)
      to = &sharding.dims[d];
  }
  if (!from || !to) return NULL;
  *from = hlo_digits_range(from, 0, from->count - deal->digits.count);
  for (int i = 0; i < deal->digits.count; i++) hlo_digits_add(to, deal->digits.at[i]);
  return hlo_intern_sharding(t->graph->module, &sharding);
}

static const family *smaller_family(const trader *t, const trade *deal) {
  const family *giver = &t->families[deal->giver], *taker = &t->families[deal->taker];
  return giver->members.count < taker->members.count ? giver : taker;
}

static change_vec changes_of(const trader *t, const trade *deal) {
  change_vec changes = {0};
  VEC_FOR_EACH(slot, &smaller_family(t, deal)->members) {
    const hlo_sharding *sharding = traded(t, deal, *slot);
    if (sharding) VEC_PUSH(t->graph->scratch, &changes, (change){*slot, sharding});
  }
  return changes;
}

/* Doing it again undoes it. */
static void swap_in(const trader *t, const change_vec *changes) {
  VEC_FOR_EACH(each, changes) {
    const hlo_sharding *old = t->shardings[each->slot->id];
    t->shardings[each->slot->id] = each->sharding;
    each->sharding = old;
  }
}

static int compare_ints(const void *a, const void *b) {
  return compare64(*(const int *)a, *(const int *)b);
}

static double duration(spmd_cost cost) {
  return fmax(cost.work, cost.overlapping) + cost.traffic - cost.overlapping;
}

/* In time or in traffic, whichever is less, as a share of the traffic that the ops had before. */
static double saving_of(trader *t, const change_vec *changes, bool even_if_hidden) {
  int_vec all = {0};
  VEC_FOR_EACH(each, changes)
    VEC_FOR_EACH(index, &each->slot->links) VEC_PUSH(t->graph->scratch, &all, *index);
  if (!all.count) return 0;
  qsort(all.at, all.count, sizeof(int), compare_ints);
  int_vec links = {all.at, 1};
  VEC_FOR_EACH(index, &all)
    if (*index != VEC_LAST(&links)) links.at[links.count++] = *index;
  spmd_cost before = estimate(t, &links);
  if (!even_if_hidden && before.traffic <= before.work) return 0;
  swap_in(t, changes);
  spmd_cost after = estimate(t, &links);
  swap_in(t, changes);
  return fmin(duration(before) - duration(after), before.traffic - after.traffic) /
         (before.traffic + 1);
}

/* The matmul that is proposing trades, and the best so far. */
typedef struct {
  const spmd_link *link;
  const outcome *outcome;
  change_vec best;
  double saving;
} proposal;

static hlo_digits digits_of(const proposal *p, const spmd_factor *factor) {
  int operand = factor->dims[0] == SPMD_NO_DIM;
  return p->outcome->needed[operand]->dims[factor->dims[operand]];
}

/* Whether an operand has the digits on that factor already, as a weight has its model axis. */
static bool is_suggested(const trader *t, const spmd_link *link, const spmd_factor *factor,
                         const hlo_digits *digits) {
  for (int i = 0; i < link->rule->num_operands && factor->kind == SPMD_PARALLEL; i++)
    if (link->slots[i] && factor->dims[i] != SPMD_NO_DIM &&
        ends_with(&t->shardings[link->slots[i]->id]->dims[factor->dims[i]], digits))
      return true;
  return false;
}

/* Traffic that work can hide is no reason to stray from the annotations. */
static void try_trades(trader *t, proposal *p, const spmd_factor *from, const spmd_factor *to) {
  hlo_digits own = digits_of(p, from);
  bool is_exposed = p->outcome->cost.traffic > p->outcome->cost.work;
  trade deal;
  memset(&deal, 0, sizeof deal); /* It is a key, padding and all. */
  deal.giver = join_factor(t, p->link, from);
  deal.taker = join_factor(t, p->link, to);
  if (deal.giver < 0 || deal.taker < 0 || smaller_family(t, &deal)->members.count > t->reach)
    return;
  for (int kept = own.count - 1; kept >= 0; kept--) {
    deal.digits = hlo_digits_range(&own, kept, own.count);
    bool follows_annotations = is_suggested(t, p->link, to, &deal.digits);
    if (!follows_annotations && (!is_exposed || to->size % hlo_digits_size(t->mesh, &deal.digits)))
      continue;
    void **was_tried = map_slot(t->graph->scratch, &t->tried, &deal, sizeof deal);
    if (*was_tried) continue;
    *was_tried = t;
    change_vec changes = changes_of(t, &deal);
    double saving = saving_of(t, &changes, follows_annotations);
    if (saving > p->saving) p->saving = saving, p->best = changes;
  }
}

static void trade_around(trader *t, int index) {
  proposal p = {&t->graph->links.at[index], outcome_of(t, index), .saving = least_saving};
  if (p.outcome->cost.traffic == 0) return;
  VEC_FOR_EACH(from, &p.link->rule->factors)
    VEC_FOR_EACH(to, &p.link->rule->factors)
      if (from != to) try_trades(t, &p, from, to);
  swap_in(t, &p.best);
}

void spmd_trade_digits(spmd_graph *graph) {
  arena *a = graph->scratch;
  trader t = {graph,
              &graph->module->mesh,
              .first_family = ARENA_ARRAY(a, int, graph->all_slots.count),
              .shardings = ARENA_ARRAY(a, const hlo_sharding *, graph->all_slots.count),
              .copies = ARENA_ARRAY(a, spmd_sharding_vec, graph->all_slots.count),
              .follows_matmul = find_linked_to_matmuls(graph, true),
              .feeds_matmul = find_linked_to_matmuls(graph, false),
              .kinds = ARENA_ARRAY(a, int, graph->links.count),
              .key = {a}};
  VEC_FOR_EACH(slot, &graph->all_slots)
    t.shardings[(*slot)->id] = hlo_intern_sharding(graph->module, &(*slot)->sharding);
  find_families(&t);
  /* Small trades go first, since a large one would rule them out. */
  for (t.reach = 64; t.reach / 8 < max64(graph->all_slots.count, 64); t.reach *= 8) {
    for (int i = 0; i < graph->links.count; i++) {
      const hlo_instr *instr = graph->links.at[i].rule->instr;
      if (instr && instr->op == HLO_DOT) trade_around(&t, i);
    }
  }
  VEC_FOR_EACH(slot, &graph->all_slots) (*slot)->sharding = *t.shardings[(*slot)->id];
}
