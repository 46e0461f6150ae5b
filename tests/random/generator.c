/* The frame of a random program: its mesh, parameters, loops, barriers and results. */
#include "tests/random/generator.h"

#include "base/integers.h"
#include "hlo/print.h"
#include "hlo/read.h"
#include "hlo/rewrite.h"
#include "tests/support/random.h"

int64_t draw(generator *g, int64_t limit) {
  return (int64_t)(random_next(g->random) % (uint64_t)limit);
}

int64_t draw_size(generator *g) {
  static const int64_t sizes[] = {1, 2, 3, 4, 4, 5, 6, 7, 8, 8, 12, 16, 18, 24};
  return sizes[draw(g, COUNT_OF(sizes))];
}

hlo_dims draw_permutation(generator *g, int count) {
  hlo_dims order = hlo_dims_range(0, count);
  for (int i = 1; i < count; i++) {
    int64_t other = draw(g, i + 1);
    order.at[i] = order.at[other];
    order.at[other] = i;
  }
  return order;
}

static void draw_sharding(generator *g, hlo_instr *instr) {
  int rank = instr->shape->rank;
  hlo_sharding sharding = {rank, draw(g, 4) ? 0 : (uint32_t)draw(g, 1 << rank)};
  hlo_dims digits = draw_permutation(g, g->b.module->mesh.num_digits);
  for (int i = 0; i < digits.count && rank; i++)
    if (draw(g, 4)) hlo_digits_add(&sharding.dims[draw(g, rank)], (int)digits.at[i]);
  hlo_set_sharding(g->b.module, instr, &sharding);
}

static hlo_instr *constrained(generator *g, hlo_instr *x) {
  hlo_instr *constraint = hlo_build_unary(&g->b, HLO_CONSTRAINT, x);
  draw_sharding(g, constraint);
  return constraint;
}

static hlo_instr *keep(generator *g, hlo_instr *value) {
  VEC_PUSH(g->b.module->arena, &g->values, value);
  return value;
}

hlo_instr *draw_value_with(generator *g, hlo_ints dims) {
  const hlo_shape *shape = hlo_builder_shape(&g->b, DTYPE_S32, dims);
  for (int i = g->values.count - 1; i >= 0; i--)
    if (g->values.at[i]->shape == shape && draw(g, 2)) return g->values.at[i];
  if (g->loop_depth == 0 && draw(g, 6)) {
    hlo_instr *parameter = hlo_build_parameter(&g->b, shape);
    if (draw(g, 5)) draw_sharding(g, parameter);
    return keep(g, parameter);
  }
  if (dims.count == 0 || !draw(g, 3))
    return hlo_build_splat(&g->b, DTYPE_S32, dims, (scalar){.i = draw(g, 7)});
  return hlo_build_iota(&g->b, DTYPE_S32, dims, (int)draw(g, dims.count));
}

/* Recent values are likelier, which makes chains. */
static hlo_instr *draw_value(generator *g) {
  int count = g->values.count;
  return g->values.at[count - 1 - draw(g, draw(g, 3) ? min64(count, 3) : count)];
}

static hlo_instr *draw_tuple(generator *g, hlo_instr *first) {
  hlo_instr *elements[4] = {first};
  int count = 2 + (int)draw(g, 3);
  for (int i = 1; i < count; i++) elements[i] = draw_value(g);
  return hlo_build_tuple(&g->b, elements, count);
}

static void keep_elements(generator *g, hlo_instr *tuple) {
  for (int i = 0; i < tuple->shape->num_elements; i++)
    keep(g, hlo_build_tuple_element(&g->b, tuple, i));
}

static void add_ops(generator *g, int count);

static generator start_loop_part(generator *g, const char *name, const hlo_shape *state) {
  generator inner = {hlo_builder_for_new(&g->b, name), g->random, .loop_depth = g->loop_depth + 1};
  keep_elements(&inner, hlo_build_parameter(&inner.b, state));
  return inner;
}

/* Element 0 counts. The others are updated, swapped or left alone. */
static void add_loop(generator *g) {
  hlo_instr *initial = draw_tuple(g, hlo_build_number(&g->b, DTYPE_S32, 0)), *next[4];
  generator body = start_loop_part(g, "body", initial->shape);
  add_ops(&body, 5);
  next[0] = hlo_build_with_number(&body.b, HLO_ADD, body.values.at[0], 1);
  for (int i = 1; i < initial->num_operands; i++) {
    next[i] = draw_value_with(&body, hlo_shape_dims(initial->operands[i]->shape));
    if (draw(g, 2)) next[i] = hlo_build_binary(&body.b, HLO_ADD, next[i], body.values.at[i]);
  }
  body.b.computation->root = hlo_build_tuple(&body.b, next, initial->num_operands);

  generator test = start_loop_part(g, "test", initial->shape);
  hlo_instr *counter = test.values.at[0], *trips = hlo_build_number(&test.b, DTYPE_S32, draw(g, 4));
  bool looks_counted = draw(g, 3);
  test.b.computation->root = looks_counted ? hlo_build_compare(&test.b, HLO_LT, counter, trips)
                                           : hlo_build_compare(&test.b, HLO_NE, trips, counter);
  hlo_attrs attrs = {body.b.computation, test.b.computation};
  keep_elements(g, hlo_build(&g->b, HLO_WHILE, NULL, &initial, 1, &attrs));
}

static void add_ops(generator *g, int count) {
  for (int i = 0; i < count; i++) {
    int64_t kind = draw(g, 40);
    hlo_instr *x = draw_value(g);
    if (kind == 0 && g->loop_depth < 2)
      add_loop(g);
    else if (kind == 1)
      keep_elements(g, hlo_build_unary(&g->b, HLO_BARRIER, draw_tuple(g, x)));
    else if (kind < 7)
      keep(g, constrained(g, x));
    else if ((x = draw_op(g, x)) && x->shape->count <= MAX_ELEMENTS &&
             x->shape->rank <= MAX_GENERATED_RANK)
      keep(g, x);
  }
}

/* Every value that nothing else uses is a result, and so are a few others. */
static void add_results(generator *g) {
  hlo_module *module = g->b.module;
  hlo_computation *entry = g->b.computation;
  entry->root = entry->last;
  const int *uses = hlo_count_uses(entry, module->arena);
  bool *is_donated = ARENA_ARRAY(module->arena, bool, entry->parameters.count);
  hlo_instr_vec results = {0};
  VEC_FOR_EACH(value, &g->values) {
    if (uses[(*value)->id] && *value != VEC_LAST(&g->values) && draw(g, 8)) continue;
    for (int i = 0; i < entry->parameters.count; i++) {
      if (is_donated[i] || entry->parameters.at[i]->shape != (*value)->shape || !draw(g, 3))
        continue;
      is_donated[i] = true;
      VEC_PUSH(module->arena, &module->donations,
               (hlo_donation){i, draw(g, 4) ? results.count : HLO_ANY_RESULT});
      break;
    }
    VEC_PUSH(module->arena, &results, draw(g, 3) ? *value : constrained(g, *value));
  }
  entry->root = hlo_build_tuple(&g->b, results.at, results.count);
}

/* By reading a module that has one, so that its digits are those that any reader would find. */
static hlo_mesh draw_mesh(generator *g, arena *a) {
  static const int64_t meshes[][3] = {{1, 1, 1}, {2, 1, 1}, {2, 2, 1}, {2, 3, 1},
                                      {2, 2, 2}, {4, 2, 1}, {5, 1, 1}, {7, 1, 1}};
  static const char empty[] = "ENTRY main { nothing = () tuple() }";
  const int64_t *sizes = meshes[draw(g, COUNT_OF(meshes))];
  hlo_axis axes[] = {{"x", sizes[0]}, {"y", sizes[1]}, {"z", sizes[2]}};
  hlo_module *module = hlo_module_new(a);
  meshc_error_free(hlo_read(a, a, &(hlo_input){"mesh", empty, strlen(empty), {axes, 3}}, &module));
  return module->mesh;
}

const char *generate_program(arena *a, uint64_t seed) {
  hlo_module *module = hlo_module_new(a);
  module->entry = hlo_computation_new(module, "main");
  generator g = {{module, module->entry, NULL, ARENA_NEW(a, hlo_origin)}, &seed};
  module->mesh = draw_mesh(&g, a);
  hlo_dims dims = {0};
  for (int64_t rank = 1 + draw(&g, 3); rank; rank--) hlo_dims_add(&dims, draw_size(&g));
  draw_sharding(&g, keep(&g, hlo_build_parameter(
                                 &g.b, hlo_builder_shape(&g.b, DTYPE_S32, hlo_ints_of(&dims)))));
  add_ops(&g, 8 + (int)draw(&g, 24));
  add_results(&g);
  hlo_computation_vec computations = hlo_module_computations(module, a);
  VEC_FOR_EACH(computation, &computations) hlo_remove_dead(*computation, a);
  text out = {a};
  hlo_print_module(&out, module, 0);
  return out.chars;
}
