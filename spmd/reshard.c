/* A reshard is a series of moves, chosen one at a time so that the shard shrinks first and grows
 * last: slice, reduce-scatter, all-reduce, permute, all-to-all, all-gather. Costing and building
 * follow the same series. */
#include "spmd/reshard.h"

#include "base/integers.h"

typedef struct {
  const hlo_mesh *mesh;
  const hlo_shape *shape;
  hlo_sharding now;
  hlo_digit_set unreduced;
  const hlo_sharding *goal;
} journey;

/* The digits leave the end of one dimension's list, or join another's, or both. HLO_DYNAMIC_SLICE
 * stands for keeping a part of what the device has. */
typedef struct {
  hlo_op op;
  hlo_digits digits;
  int leaves, joins;
} move;

enum { NONE = -1 };

static int64_t prefix_size(const journey *j, const hlo_digits *list, int length) {
  hlo_digits prefix = hlo_digits_range(list, 0, length);
  return hlo_digits_size(j->mesh, &prefix);
}

/* Whether each shard of dimension `d` under the first `coarse` digits of `list` holds just the
 * elements of its shards under the first `fine`. With padding it may not: 10 elements go 5 and 5
 * two ways, but 3, 3, 3 and 1 four ways. */
static bool shards_nest(const journey *j, int d, const hlo_digits *list, int coarse, int fine) {
  int64_t size = j->shape->dims[d], few = prefix_size(j, list, coarse),
          many = prefix_size(j, list, fine);
  int64_t large = ceil_div(size, few), joined = ceil_div(size, many) * (many / few);
  return large == joined || size <= min64(large, joined);
}

/* How many leading digits of dimension `d` can stay for the rest of the way. */
static int settled_digits(const journey *j, int d) {
  const hlo_digits *now = &j->now.dims[d], *goal = &j->goal->dims[d];
  int length = hlo_digits_common_prefix(now, goal);
  while (!shards_nest(j, d, now, length, now->count) ||
         !shards_nest(j, d, goal, length, goal->count))
    length--;
  return length;
}

/* Whether dimension `d` can take the next `count` digits of its goal. */
static bool can_take(const journey *j, int d, int count) {
  const hlo_digits *goal = &j->goal->dims[d];
  int has = j->now.dims[d].count;
  return has + count <= goal->count && settled_digits(j, d) == has &&
         shards_nest(j, d, goal, has, has + count) &&
         shards_nest(j, d, goal, has + count, goal->count);
}

static bool can_give_up(const journey *j, int d, int count) {
  const hlo_digits *now = &j->now.dims[d];
  return count <= now->count - settled_digits(j, d) &&
         shards_nest(j, d, now, now->count - count, now->count);
}

static hlo_digits next_digits(const journey *j, int d, int count) {
  return hlo_digits_range(&j->goal->dims[d], j->now.dims[d].count, j->now.dims[d].count + count);
}

static hlo_digits last_digits(const journey *j, int d, int count) {
  return hlo_digits_range(&j->now.dims[d], j->now.dims[d].count - count, j->now.dims[d].count);
}

static bool find_split(const journey *j, hlo_op op, hlo_digit_set usable, move *out) {
  for (int d = 0; d < j->now.rank; d++) {
    for (int count = j->goal->dims[d].count - j->now.dims[d].count; count > 0; count--) {
      *out = (move){op, next_digits(j, d, count), NONE, d};
      if (!(hlo_digits_set(&out->digits) & ~usable) && can_take(j, d, count)) return true;
    }
  }
  return false;
}

static bool find_exchange(const journey *j, move *out) {
  for (int from = 0; from < j->now.rank; from++) {
    for (int count = j->now.dims[from].count; count > 0; count--) {
      if (!can_give_up(j, from, count)) continue;
      for (int to = 0; to < j->now.rank; to++) {
        if (!can_take(j, to, count)) continue;
        hlo_digits wanted = next_digits(j, to, count);
        *out = (move){HLO_ALL_TO_ALL, last_digits(j, from, count), from, to};
        if (hlo_digits_equal(&wanted, &out->digits)) return true;
      }
    }
  }
  return false;
}

static bool find_gather(const journey *j, hlo_digit_set usable, move *out) {
  for (int d = 0; d < j->now.rank; d++) {
    for (int count = j->now.dims[d].count; count > 0; count--) {
      *out = (move){HLO_ALL_GATHER, last_digits(j, d, count), d, NONE};
      if (!(hlo_digits_set(&out->digits) & ~usable) && can_give_up(j, d, count)) return true;
    }
  }
  return false;
}

static bool has_the_goals_shards(const journey *j) {
  for (int d = 0; d < j->now.rank; d++)
    if (hlo_digits_size(j->mesh, &j->now.dims[d]) != hlo_digits_size(j->mesh, &j->goal->dims[d]))
      return false;
  return true;
}

static bool next_move(const journey *j, move *out) {
  if (!j->unreduced && hlo_sharding_equal(&j->now, j->goal)) return false;
  hlo_digit_set unused = ~(hlo_sharding_digits(&j->now) | j->unreduced);
  if (find_split(j, HLO_DYNAMIC_SLICE, unused, out) ||
      find_split(j, HLO_REDUCE_SCATTER, j->unreduced, out))
    return true;
  if (j->unreduced || has_the_goals_shards(j)) {
    *out = (move){j->unreduced ? HLO_ALL_REDUCE : HLO_PERMUTE, hlo_digits_of_set(j->unreduced),
                  NONE, NONE};
    return true;
  }
  /* Gathering digits that the goal has no use for comes first: it may clear the way for the others.
   */
  return find_exchange(j, out) || find_gather(j, ~hlo_sharding_digits(j->goal), out) ||
         find_gather(j, ~0U, out);
}

static void make_move(journey *j, const move *m) {
  if (m->op == HLO_PERMUTE) j->now = *j->goal;
  if (m->leaves != NONE) {
    hlo_digits *list = &j->now.dims[m->leaves];
    *list = hlo_digits_range(list, 0, list->count - m->digits.count);
  }
  for (int i = 0; m->joins != NONE && i < m->digits.count; i++)
    hlo_digits_add(&j->now.dims[m->joins], m->digits.at[i]);
  j->unreduced &= ~hlo_digits_set(&m->digits);
}

double spmd_reshard_cost(const hlo_mesh *mesh, const hlo_shape *shape, spmd_layout from,
                         const hlo_sharding *to) {
  const double bytes_per_collective = 16; /* Enough to break ties. */
  if (!from.unreduced && hlo_sharding_equal(from.sharding, to)) return 0;
  journey j = {mesh, shape, *from.sharding, from.unreduced, to};
  double cost = 0;
  for (move m; next_move(&j, &m); make_move(&j, &m)) {
    if (m.op == HLO_DYNAMIC_SLICE) continue;
    hlo_dims shard = hlo_shard_dims(mesh, &j.now, shape);
    double group = (double)hlo_digits_size(mesh, &m.digits);
    double shards_sent = m.op == HLO_PERMUTE ? 1
                         : m.op == HLO_ALL_GATHER
                             ? group - 1
                             : (m.op == HLO_ALL_REDUCE ? 2 : 1) * (group - 1) / group;
    cost += bytes_per_collective +
            shards_sent * (double)hlo_ints_product(hlo_ints_of(&shard)) * dtype_bytes(shape->type);
  }
  return cost;
}

hlo_instr *spmd_build_offset(hlo_builder *b, const hlo_digits *digits, int64_t step) {
  const hlo_mesh *mesh = &b->module->mesh;
  hlo_sub_axis axes[HLO_MAX_DIGITS];
  int count = hlo_digits_sub_axes(mesh, digits, axes);
  hlo_instr *device = hlo_build(b, HLO_PARTITION_ID, NULL, NULL, 0, NULL);
  hlo_instr *position = hlo_build_number(b, DTYPE_U32, 0);
  for (int i = 0; i < count; i++) {
    hlo_instr *along = hlo_build_with_number(b, HLO_DIVIDE, device, axes[i].stride);
    if (axes[i].stride * axes[i].size < mesh->num_devices)
      along = hlo_build_with_number(b, HLO_REMAINDER, along, axes[i].size);
    position = hlo_build_binary(
        b, HLO_ADD, hlo_build_with_number(b, HLO_MULTIPLY, position, axes[i].size), along);
  }
  /* Half the range, so that subtracting an offset from any index cannot wrap into a shard. */
  bool is_small = saturating_multiply(hlo_digits_size(mesh, digits), step) <= INT32_MAX / 2;
  return hlo_build_with_number(
      b, HLO_MULTIPLY, hlo_build_convert(b, position, is_small ? DTYPE_S32 : DTYPE_S64), step);
}

static hlo_instr *build_collective(hlo_builder *b, hlo_op op, hlo_instr *x, int dim,
                                   const hlo_digits *digits, hlo_computation *reducer) {
  hlo_attrs attrs = {reducer, .dims = {dim != NONE, (int64_t[]){dim}}, .group = *digits};
  return hlo_build(b, op, NULL, &x, 1, &attrs);
}

hlo_instr *spmd_build_all_gather(hlo_builder *b, hlo_instr *shard, int dim,
                                 const hlo_digits *digits) {
  return build_collective(b, HLO_ALL_GATHER, shard, dim, digits, NULL);
}

/* Adds or drops padding. */
static hlo_instr *resize(hlo_builder *b, hlo_instr *x, int dim, int64_t size) {
  int64_t missing = size - x->shape->dims[dim];
  if (missing <= 0) return hlo_build_slice_dim(b, x, dim, 0, size, 1);
  return hlo_build_pad_dim(b, x, hlo_build_number(b, x->shape->type, 0), dim, 0, missing);
}

/* The digits of `a` in order, then those that only `b` uses. */
static hlo_digits digits_then_rest(const hlo_sharding *a, const hlo_sharding *b) {
  hlo_digits list = {0}, rest = hlo_digits_of_set(hlo_sharding_digits(b) & ~hlo_sharding_digits(a));
  for (int d = 0; d < a->rank; d++)
    for (int i = 0; i < a->dims[d].count; i++) hlo_digits_add(&list, a->dims[d].at[i]);
  for (int i = 0; i < rest.count; i++) hlo_digits_add(&list, rest.at[i]);
  return list;
}

static hlo_instr *build_permute(hlo_builder *b, const journey *j, hlo_instr *x) {
  const hlo_mesh *mesh = j->mesh;
  hlo_digits before = digits_then_rest(&j->now, j->goal),
             after = digits_then_rest(j->goal, &j->now);
  int64_t *pairs = ARENA_ARRAY(b->module->arena, int64_t, 2 * mesh->num_devices);
  for (int64_t source = 0; source < mesh->num_devices; source++) {
    int64_t position = hlo_digits_position(mesh, &before, source);
    pairs[2 * source] = source;
    pairs[2 * source + 1] = source - hlo_digits_device(mesh, &before, position) +
                            hlo_digits_device(mesh, &after, position);
  }
  return hlo_add_unchecked(b, HLO_PERMUTE, x->shape, &x, 1,
                           &(hlo_attrs){.pairs = {2 * (int)mesh->num_devices, pairs}});
}

/* The parts of one dimension go to the peers, and what comes back is joined along another. */
static hlo_instr *build_exchange(hlo_builder *b, hlo_instr *x, const move *m, int64_t group) {
  hlo_instr *parts = hlo_build_move_dim(b, hlo_build_split_dim(b, x, m->joins, group), m->joins, 0);
  hlo_instr *received = build_collective(b, HLO_ALL_TO_ALL, parts, 0, &m->digits, NULL);
  return hlo_build_merge_dims(b, hlo_build_move_dim(b, received, 0, m->leaves), m->leaves);
}

static hlo_instr *build_move(hlo_builder *b, const journey *j, const move *m, hlo_instr *x,
                             hlo_op combiner) {
  journey after = *j;
  make_move(&after, m);
  hlo_dims shard = hlo_shard_dims(j->mesh, &after.now, j->shape);
  int64_t group = hlo_digits_size(j->mesh, &m->digits),
          part = m->joins == NONE ? 0 : shard.at[m->joins];
  if (m->joins != NONE) x = resize(b, x, m->joins, group * part);
  switch (m->op) {
    case HLO_DYNAMIC_SLICE:
      return hlo_build_dynamic_slice_dim(b, x, m->joins, spmd_build_offset(b, &m->digits, part),
                                         part);
    case HLO_PERMUTE: return build_permute(b, j, x);
    case HLO_ALL_TO_ALL: x = build_exchange(b, x, m, group); break;
    case HLO_ALL_GATHER: x = spmd_build_all_gather(b, x, m->leaves, &m->digits); break;
    default:
      return build_collective(b, m->op, x, m->joins, &m->digits,
                              hlo_binary_computation(b, combiner, x->shape->type));
  }
  return resize(b, x, m->leaves, shard.at[m->leaves]);
}

hlo_instr *spmd_reshard(hlo_builder *b, hlo_instr *shard, const hlo_shape *shape, spmd_layout from,
                        const hlo_sharding *to) {
  journey j = {&b->module->mesh, shape, *from.sharding, from.unreduced, to};
  for (move m; next_move(&j, &m); make_move(&j, &m))
    shard = build_move(b, &j, &m, shard, from.combiner);
  return shard;
}
