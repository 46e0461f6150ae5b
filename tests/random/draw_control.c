/* Loops, conditionals, barriers, moves to and from the host, and shard_maps. */
#include "base/integers.h"
#include "tests/random/generator.h"

enum { MAX_DEPTH = 2, MAX_STATE = 4, MAX_SCANNED = 8 };

static hlo_instr *draw_tuple(generator *g, hlo_instr *first) {
  hlo_instr *elements[MAX_STATE] = {first};
  int count = 2 + (int)draw(g, MAX_STATE - 1);
  for (int i = 1; i < count; i++) elements[i] = draw_value(g);
  return hlo_build_tuple(&g->b, elements, count);
}

/* Returns the last element, which is left to the caller. */
static hlo_instr *keep_elements(generator *g, hlo_instr *tuple) {
  int last = tuple->shape->num_elements - 1;
  for (int i = 0; i < last; i++) generate_keep(g, hlo_build_tuple_element(&g->b, tuple, i));
  return hlo_build_tuple_element(&g->b, tuple, last);
}

static generator start_part(generator *g, const char *name, const hlo_shape *state) {
  generator inner = {hlo_builder_for_new(&g->b, name), g->random, .depth = g->depth + 1, g->manual,
                     g->is_large};
  generate_keep(&inner, keep_elements(&inner, hlo_build_parameter(&inner.b, state)));
  return inner;
}

static hlo_instr *barrier(generator *g, hlo_instr *x) {
  return keep_elements(g, hlo_build_unary(&g->b, HLO_BARRIER, draw_tuple(g, x)));
}

/* Element `index` of the state is replaced, swapped, added to, partly updated or left alone. */
static hlo_instr *draw_next(generator *g, int index) {
  hlo_instr *old = g->values.at[index];
  if (!draw(g, 4) && old->shape->rank) {
    int dim = draw_dim(g, old);
    hlo_dims layer = dims_with(old, dim, 1);
    hlo_instr *update = draw_value_with(g, hlo_ints_of(&layer));
    hlo_instr *start =
        g->values.at[0]->shape->rank ? draw_indices(g, (hlo_ints){0}, 4) : g->values.at[0];
    return hlo_build_dynamic_update_dim(&g->b, old, update, dim, start);
  }
  hlo_instr *next = draw_value_with(g, dims_of(old));
  return draw(g, 2) ? hlo_build_binary(&g->b, HLO_ADD, next, old) : next;
}

/* Element 0 of the state counts. */
static hlo_instr *close_loop(generator *g, hlo_instr *initial, generator *body, hlo_instr **next,
                             int64_t count) {
  next[0] = hlo_build_with_number(&body->b, HLO_ADD, body->values.at[0], 1);
  body->b.computation->root = hlo_build_tuple(&body->b, next, initial->num_operands);
  generator test = start_part(g, "test", initial->shape);
  hlo_instr *counter = test.values.at[0], *trips = hlo_build_number(&test.b, DTYPE_S32, count);
  bool looks_counted = draw(g, 3);
  test.b.computation->root = looks_counted ? hlo_build_compare(&test.b, HLO_LT, counter, trips)
                                           : hlo_build_compare(&test.b, HLO_NE, trips, counter);
  hlo_attrs attrs = {body->b.computation, test.b.computation};
  return keep_elements(g, hlo_build(&g->b, HLO_WHILE, NULL, &initial, 1, &attrs));
}

static hlo_instr *any_loop(generator *g, hlo_instr *x) {
  (void)x;
  hlo_instr *initial = draw_tuple(g, hlo_build_number(&g->b, DTYPE_S32, 0)), *next[MAX_STATE];
  generator body = start_part(g, "body", initial->shape);
  generate_ops(&body, 4);
  for (int i = 1; i < initial->num_operands; i++) next[i] = draw_next(&body, i);
  return close_loop(g, initial, &body, next, draw(g, 4));
}

/* Adds up a reduction of something that changes with each trip, as gradient accumulation does. */
static hlo_instr *accumulation(generator *g, hlo_instr *x) {
  if (!x->shape->rank) return NULL;
  int dim = draw_dim(g, x);
  hlo_op op = draw_fold(g);
  hlo_instr *state[] = {hlo_build_number(&g->b, DTYPE_S32, 0), x, NULL};
  state[2] = draw_value_with(g, dims_of(hlo_build_fold(&g->b, op, x, HLO_INTS(dim))));
  hlo_instr *initial = hlo_build_tuple(&g->b, state, 3);
  generator body = start_part(g, "body", initial->shape);
  state[1] = body.values.at[1];
  hlo_instr *term = hlo_build_binary(&body.b, HLO_XOR, state[1], body.values.at[0]);
  if (!draw(g, 4)) /* The total must then be complete on every trip. */
    state[1] = hlo_build_binary(
        &body.b, HLO_ADD, term,
        hlo_build_fold(&body.b, HLO_MAXIMUM, body.values.at[2],
                       (hlo_ints){state[2]->shape->rank, (int64_t[]){0, 1, 2, 3}}));
  term = hlo_build_fold(&body.b, op, term, HLO_INTS(dim));
  state[2] = hlo_build_binary(&body.b, draw(g, 4) ? op : HLO_ADD, body.values.at[2], term);
  return close_loop(g, initial, &body, state, draw(g, 4));
}

static hlo_instr *placement(generator *g, hlo_instr *x) {
  return hlo_build_unary(&g->b, draw(g, 3) ? HLO_TO_HOST : HLO_TO_DEVICE, x);
}

static hlo_instr *maybe_placed(generator *g, hlo_instr *x) {
  return draw(g, 3) ? x : placement(g, x);
}

/* Goes through the rows of `x`, in either direction, and stacks up what it makes of each. */
static hlo_instr *scan(generator *g, hlo_instr *x) {
  if (!x->shape->rank || x->shape->dims[0] > MAX_SCANNED) return NULL;
  int64_t rows = x->shape->dims[0];
  hlo_instr *state[] = {hlo_build_number(&g->b, DTYPE_S32, 0), maybe_placed(g, x), NULL};
  state[2] = draw(g, 3) ? hlo_build_number_like(&g->b, x, 0) : draw_value_with(g, dims_of(x));
  hlo_instr *initial = hlo_build_tuple(&g->b, state, 3);
  generator body = start_part(g, "body", initial->shape);
  hlo_builder *b = &body.b;
  hlo_instr *up = body.values.at[0],
            *down = hlo_build_binary(b, HLO_SUBTRACT, hlo_build_number_like(b, up, rows - 1), up);
  state[1] = body.values.at[1];
  hlo_instr *source = body.values.at[draw(g, 4) ? 1 : 2];
  hlo_instr *row = hlo_build_dynamic_slice_dim(b, source, 0, draw(g, 2) ? up : down, 1);
  row = hlo_build_binary(b, HLO_XOR, maybe_placed(&body, row), up);
  state[2] = hlo_build_dynamic_update_dim(b, body.values.at[2], maybe_placed(&body, row), 0,
                                          draw(g, 2) ? up : down);
  return close_loop(g, initial, &body, state, draw(g, 4) ? rows : draw(g, 4));
}

static hlo_instr *conditional(generator *g, hlo_instr *x) {
  if (g->manual) return NULL; /* Devices that a collective joins must take the same branch. */
  hlo_computation *branches[3];
  int count = 2 + (int)draw(g, 2);
  hlo_instr *operands[] = {draw_indices(g, (hlo_ints){0}, count), NULL}, *next[MAX_STATE];
  operands[1] = draw_tuple(g, x);
  for (int k = 0; k < count; k++) {
    generator branch = start_part(g, "branch", operands[1]->shape);
    generate_ops(&branch, (int)draw(g, 4));
    for (int i = 0; i < operands[1]->num_operands; i++) next[i] = draw_next(&branch, i);
    branches[k] = branch.b.computation;
    branches[k]->root = hlo_build_tuple(&branch.b, next, operands[1]->num_operands);
  }
  hlo_attrs attrs = {.branches = {count, branches}};
  return keep_elements(g, hlo_build(&g->b, HLO_CONDITIONAL, NULL, operands, 2, &attrs));
}

hlo_instr *draw_control(generator *g, hlo_instr *x) {
  static draw_op_fn *const ops[] = {barrier, any_loop, accumulation, conditional, scan, placement};
  return g->depth < MAX_DEPTH ? DRAW_FROM(g, ops)(g, x) : NULL;
}

/* Each device sends to the next in its group, and the last to the first or to none. */
static hlo_instr *ring(generator *g, hlo_instr *x, const hlo_digits *group) {
  const hlo_mesh *mesh = &g->b.module->mesh;
  int64_t size = hlo_digits_size(mesh, group), senders = size - draw(g, 2);
  hlo_dims pairs = {0};
  for (int64_t device = 0; device < mesh->num_devices; device++) {
    int64_t rank = hlo_digits_position(mesh, group, device);
    int64_t first = device - hlo_digits_device(mesh, group, rank);
    if (rank < senders)
      hlo_dims_append(&pairs,
                      HLO_INTS(device, first + hlo_digits_device(mesh, group, (rank + 1) % size)));
  }
  return hlo_build(&g->b, HLO_PERMUTE, NULL, &x, 1, &(hlo_attrs){.pairs = hlo_ints_of(&pairs)});
}

static hlo_instr *collective(generator *g, hlo_instr *x, const hlo_digits *group) {
  static const hlo_op ops[] = {HLO_ALL_REDUCE, HLO_ALL_GATHER, HLO_REDUCE_SCATTER, HLO_ALL_TO_ALL,
                               HLO_PERMUTE};
  hlo_op op = x->shape->rank ? DRAW_FROM(g, ops) : HLO_ALL_REDUCE;
  int64_t dim = x->shape->rank ? draw_dim(g, x) : 0;
  bool splits = op == HLO_REDUCE_SCATTER || op == HLO_ALL_TO_ALL;
  if (op == HLO_PERMUTE ||
      (splits && x->shape->dims[dim] % hlo_digits_size(&g->b.module->mesh, group)))
    return ring(g, x, group);
  hlo_attrs attrs = {.dims = {op != HLO_ALL_REDUCE, &dim}, .group = *group};
  if (op == HLO_ALL_REDUCE || op == HLO_REDUCE_SCATTER)
    attrs.callee = hlo_binary_computation(&g->b, draw_fold(g), DTYPE_S32);
  return hlo_build(&g->b, op, NULL, &x, 1, &attrs);
}

static hlo_instr *cross_border(generator *g, hlo_op op, hlo_instr *x, int dim,
                               const hlo_digits *digits) {
  hlo_sharding layout = {x->shape->rank + 2};
  layout.dims[dim] = *digits;
  hlo_attrs attrs = {.manual = hlo_intern_sharding(g->b.module, &layout)};
  return hlo_build(&g->b, op, NULL, &x, 1, &attrs);
}

/* Manual along some of the mesh's digits, or all. */
hlo_instr *draw_shard_map(generator *g, hlo_instr *x) {
  const hlo_mesh *mesh = &g->b.module->mesh;
  if (g->depth || !mesh->num_digits) return NULL;
  generator inner = {g->b, g->random, .depth = 1, 1 + draw(g, (1 << mesh->num_digits) - 1),
                     g->is_large};
  hlo_digits digits = hlo_digits_of_set(inner.manual);
  int dim = draw_dim(g, x);
  int64_t size = x->shape->dims[dim],
          missing = round_up(size, hlo_digits_size(mesh, &digits)) - size;
  x = hlo_build_pad_dim(&g->b, x, hlo_build_number(&g->b, DTYPE_S32, 1), dim, 0, missing);
  generate_keep(&inner, cross_border(g, HLO_TO_LOCAL, x, dim, &digits));
  generate_ops(&inner, (int)draw(g, 3));
  x = collective(&inner, VEC_LAST(&inner.values), &digits);
  if (generate_fits(g, dims_of(x))) generate_keep(&inner, x);
  generate_ops(&inner, (int)draw(g, 3));
  x = VEC_LAST(&inner.values);
  return x->shape->rank ? cross_border(g, HLO_TO_GLOBAL, x, draw_dim(g, x), &digits) : NULL;
}
