/* Turns functions and regions into computations. A region may use values from outside it, and a
 * computation may not: a constant is made again inside, and anything else becomes an operand. */
#include "hlo/read/stablehlo/reader.h"

static const vhlo_op function_op = {.attributes = "arg_attrs function_type res_attrs sym_name"};

static bool is_named(const mlir_op *op, const char *name) { return op && !strcmp(op->name, name); }

/* Shardy's ops use MLIR's own types, so these stand around them. */
static bool is_cast(const mlir_op *op) {
  return is_named(op, "builtin.unrealized_conversion_cast") && op->operands.count == 1 &&
         op->num_results == 1;
}

/* NULL unless it is a constant, or a cast of one. */
static const mlir_op *constant_of(const stablehlo_reader *r, int value) {
  const mlir_op *op = r->file.values.at[value].op;
  while (is_cast(op)) op = r->file.values.at[op->operands.at[0]].op;
  return is_named(op, "vhlo.constant_v1") && !op->operands.count && !op->regions.count ? op : NULL;
}

static meshc_error *shapes_of(stablehlo_reader *r, const int_vec *values, const hlo_shape **out) {
  const hlo_shape **shapes = ARENA_ARRAY(r->scratch, const hlo_shape *, values->count);
  for (int i = 0; i < values->count; i++)
    TRY(stablehlo_shape(r, r->file.values.at[values->at[i]].type, &shapes[i]));
  *out = hlo_tuple_shape(&r->importer->module->shapes, shapes, values->count);
  return NULL;
}

static int_vec value_range(stablehlo_reader *r, int first, int count) {
  int_vec values = {0};
  for (int i = 0; i < count; i++) VEC_PUSH(r->scratch, &values, first + i);
  return values;
}

/* The values that any of the op's regions takes as operands, after `values`. */
static int_vec with_captures(stablehlo_reader *r, const mlir_op *op, int_vec values) {
  map seen = {0};
  VEC_FOR_EACH(region, &op->regions)
    VEC_FOR_EACH(value, &region->captures) {
      void **slot = map_slot(r->scratch, &seen, value, sizeof *value);
      if (!*slot && !constant_of(r, *value)) VEC_PUSH(r->scratch, &values, *value);
      *slot = value;
    }
  return values;
}

static hlo_instr **instrs_of(stablehlo_reader *r, const int_vec *values) {
  hlo_instr **instrs = ARENA_ARRAY(r->scratch, hlo_instr *, values->count);
  for (int i = 0; i < values->count; i++) instrs[i] = r->values[values->at[i]];
  return instrs;
}

static meshc_error *op_error(stablehlo_reader *r, const mlir_op *op, meshc_error *error) {
  const hlo_origin *origin = stablehlo_origin(r, op->location);
  const char *name = text_printable(r->scratch, op->name);
  if (!origin->source_file) return error_add_context(error, "in a %s", name);
  return error_add_context(error, "in a %s, from %s:%d", name, origin->source_file,
                           origin->source_line);
}

static meshc_error *malformed(stablehlo_reader *r, const mlir_op *op, const char *problem) {
  return op_error(r, op, error_at(MESHC_INVALID_INPUT, r->place, "%s", problem));
}

meshc_error *stablehlo_refuse_op(stablehlo_reader *r, const mlir_op *op) {
  return op_error(r, op,
                  error_at(MESHC_UNSUPPORTED, r->place,
                           "the op \"%s\" is not supported, or is too new for this meshc",
                           text_printable(r->scratch, op->name)));
}

static meshc_error *function_named(stablehlo_reader *r, const mlir_op *user, int64_t symbol,
                                   const mlir_op **out) {
  const char *name = mlir_string(&r->file, symbol);
  *out = map_get(&r->functions, name, strlen(name));
  return *out ? NULL : malformed(r, user, "the function that it calls is missing");
}

/* NULL if it calls none. */
static meshc_error *find_callee(stablehlo_reader *r, const mlir_op *op, const mlir_op **out) {
  const vhlo_op *known = stablehlo_find_op(op->name);
  *out = NULL;
  if (known && known->op == HLO_CALL && stablehlo_composite_op(r, op) == HLO_NUM_OPS)
    return function_named(r, op, stablehlo_property(op, known, "callee"), out);
  const mlir_entry *called =
      mlir_attribute(&r->file, known ? stablehlo_property(op, known, "called_computations") : -1);
  bool calls_one = called->kind == MLIR_ARRAY && called->lists[0].count == 1;
  return calls_one ? function_named(r, op, called->lists[0].at[0], out) : NULL;
}

static hlo_instr *element_of(op_reading *reading, hlo_instr *tuple, int index) {
  return stablehlo_add(reading, HLO_TUPLE_ELEMENT, tuple->shape->elements[index], &tuple, 1,
                       &(hlo_attrs){.index = index});
}

static hlo_instr *tuple_of(op_reading *reading, const int_vec *values) {
  return hlo_build_tuple(&reading->b, instrs_of(reading->reader, values), values->count);
}

/* `made` is a tuple that begins with the results, or else the only one. */
static meshc_error *define_results(op_reading *reading, hlo_instr *made, bool is_tuple) {
  const mlir_op *op = reading->op;
  if (is_tuple ? !hlo_is_tuple(made->shape) || made->shape->num_elements < op->num_results
               : op->num_results != 1)
    return malformed(reading->reader, op, "it has the wrong number of results");
  for (int i = 0; i < op->num_results; i++)
    reading->reader->values[op->first_result + i] = is_tuple ? element_of(reading, made, i) : made;
  return NULL;
}

/* Leaves a token as it is. */
static void add_marker(op_reading *reading, hlo_op op, const hlo_shape *shape,
                       hlo_annotation *annotation, hlo_instr **value) {
  if (!shape->num_leaves) return;
  hlo_pending pending = { *value = stablehlo_add(reading, op, shape, value, 1, NULL),
                          reading->b.computation, .is_shardy = true};
  VEC_PUSH(reading->reader->scratch, &pending.leaves, annotation);
  hlo_import_pending(reading->reader->importer, &pending);
}

static meshc_error *add_shard_map(op_reading *reading) {
  stablehlo_reader *r = reading->reader;
  const mlir_op *op = reading->op;
  if (op->properties.count != 3 || op->regions.count != 1 || op->regions.at[0].captures.count)
    return malformed(r, op, "it must have one region, which uses nothing from outside");
  hlo_computation *body = op->regions.at[0].converted;
  hlo_annotations ins = {0}, outs = {0};
  TRY(stablehlo_read_shardings(r, op->properties.at[0], op->properties.at[1], &ins));
  TRY(stablehlo_read_shardings(r, op->properties.at[2], op->properties.at[1], &outs));
  if (ins.count != reading->num_operands || ins.count != body->parameters.count ||
      outs.count != op->num_results)
    return malformed(r, op, "it must have one sharding for each operand and result");
  for (int i = 0; i < ins.count; i++)
    add_marker(reading, HLO_TO_LOCAL, body->parameters.at[i]->shape, ins.at[i],
               &reading->operands[i]);
  hlo_instr *call = stablehlo_add(reading, HLO_CALL, body->root->shape, reading->operands,
                                  ins.count, &(hlo_attrs){body});
  TRY(define_results(reading, call, op->num_results != 1));
  for (int i = 0; i < outs.count; i++)
    add_marker(reading, HLO_TO_GLOBAL,
               outs.count == 1 ? reading->shape : reading->shape->elements[i], outs.at[i],
               &r->values[op->first_result + i]);
  return NULL;
}

static meshc_error *add_sharding_group(op_reading *reading) {
  stablehlo_reader *r = reading->reader;
  int64_t group;
  if (!reading->op->properties.count ||
      !stablehlo_integer(&r->file, reading->op->properties.at[0], &group))
    return malformed(r, reading->op, "its group is missing");
  hlo_pending pending = {stablehlo_add(reading, HLO_SHARD_LIKE, reading->shape, reading->operands,
                                       reading->num_operands, NULL),
                         reading->b.computation};
  VEC_PUSH(r->scratch, &pending.attributes,
           (hlo_frontend_attribute){"xla.sdy.sharding_group_id",
                                    arena_printf(r->scratch, "%lld", (long long)group)});
  hlo_import_pending(r->importer, &pending);
  return reading->op->num_results ? malformed(r, reading->op, "it cannot have a result") : NULL;
}

static meshc_error *add_shardy_op(op_reading *reading) {
  stablehlo_reader *r = reading->reader;
  const mlir_op *op = reading->op;
  if (is_named(op, "sdy.manual_computation")) return add_shard_map(reading);
  if (is_named(op, "sdy.sharding_group")) return add_sharding_group(reading);
  bool constrains = is_named(op, "sdy.sharding_constraint") || is_named(op, "sdy.reshard");
  if ((!constrains && !is_named(op, "sdy.propagation_barrier")) || reading->num_operands != 1)
    return stablehlo_refuse_op(r, op);
  hlo_annotations one = {0};
  if (constrains)
    TRY(stablehlo_read_shardings(r, op->properties.count ? op->properties.at[0] : -1, -1, &one));
  if (one.count == 1)
    add_marker(reading, HLO_CONSTRAINT, reading->shape, one.at[0], reading->operands);
  return define_results(reading, reading->operands[0], false);
}

/* A loop carries what it captures along with its state, and every branch takes all of that. */
static meshc_error *add_control_flow(op_reading *reading) {
  stablehlo_reader *r = reading->reader;
  const mlir_op *op = reading->op;
  bool is_loop = reading->known->op == HLO_WHILE;
  if (is_loop ? op->regions.count != 2 : op->regions.count < 1 || reading->num_operands != 1)
    return malformed(r, op, "it has the wrong number of regions or operands");
  int_vec taken = {0};
  for (int i = 0; is_loop && i < op->operands.count; i++)
    VEC_PUSH(r->scratch, &taken, op->operands.at[i]);
  taken = with_captures(r, op, taken);
  hlo_instr *state = tuple_of(reading, &taken);
  hlo_computation **parts =
      ARENA_ARRAY(reading->b.module->arena, hlo_computation *, op->regions.count);
  for (int i = 0; i < op->regions.count; i++) parts[i] = op->regions.at[i].converted;
  hlo_instr *made = is_loop ? stablehlo_add(reading, HLO_WHILE, state->shape, &state, 1,
                                            &(hlo_attrs){parts[1], parts[0]})
                            : stablehlo_add(reading, HLO_CONDITIONAL, parts[0]->root->shape,
                                            (hlo_instr *[]){reading->operands[0], state}, 2,
                                            &(hlo_attrs){.branches = {op->regions.count, parts}});
  TRY(define_results(reading, made, true));
  hlo_pending pending = {made, reading->b.computation};
  if (made->shape->num_elements == op->num_results)
    TRY(stablehlo_annotate(r, op->dictionary, &pending));
  hlo_import_pending(r->importer, &pending);
  return NULL;
}

static meshc_error *add_op(stablehlo_reader *r, hlo_computation *computation, const mlir_op *op) {
  if (is_cast(op)) {
    r->values[op->first_result] = r->values[op->operands.at[0]];
    return NULL;
  }
  hlo_module *module = r->importer->module;
  op_reading reading = {r,
                        {module, computation, NULL, stablehlo_origin(r, op->location)},
                        op,
                        stablehlo_find_op(op->name),
                        .operands = instrs_of(r, &op->operands),
                        .num_operands = op->operands.count};
  reading.name = reading.known ? hlo_ops[reading.known->op].name : "sharding";
  int_vec results = value_range(r, op->first_result, op->num_results);
  meshc_error *error = shapes_of(r, &results, &reading.shape);
  if (error) return op_error(r, op, error);
  if (op->num_results == 1) reading.shape = reading.shape->elements[0];
  if (!reading.known) return add_shardy_op(&reading);
  if (reading.known->op == HLO_WHILE || reading.known->op == HLO_CONDITIONAL)
    return add_control_flow(&reading);

  const mlir_op *function;
  TRY(find_callee(r, op, &function));
  hlo_attrs attrs = {0};
  if (function)
    attrs.callee = function->regions.at[0].converted;
  else if (op->regions.count && reading.known->op != HLO_CALL)
    attrs.callee = VEC_LAST(&op->regions).converted;
  if (reading.known->op == HLO_SELECT_AND_SCATTER && op->regions.count == 2)
    attrs.condition = op->regions.at[0].converted;
  hlo_instr *made;
  TRY(stablehlo_add_op(&reading, attrs, &made));
  return define_results(&reading, made, op->num_results != 1);
}

/* How a region meets its owner. */
typedef struct {
  const mlir_op *owner;
  mlir_region *region;
  bool is_entry;
  bool takes_tuple, gives_tuple;
  int_vec captures;    /* They follow its own arguments. */
  bool passes_them_on; /* As a loop's body does. */
} region_role;

/* The dictionary of a function's argument or result, or -1. */
static int64_t dictionary_at(stablehlo_reader *r, const region_role *role, const char *list,
                             int index) {
  if (!is_named(role->owner, "vhlo.func_v1")) return -1;
  const mlir_entry *all =
      mlir_attribute(&r->file, stablehlo_property(role->owner, &function_op, list));
  return all->kind == MLIR_ARRAY && index < all->lists[0].count ? all->lists[0].at[index] : -1;
}

static void note_donation(stablehlo_reader *r, int64_t dictionary, int argument) {
  int64_t *result = ARENA_NEW(r->scratch, int64_t), is_donor = false;
  bool is_paired =
      stablehlo_integer(&r->file, mlir_look_up(&r->file, dictionary, "tf.aliasing_output"), result);
  stablehlo_integer(&r->file, mlir_look_up(&r->file, dictionary, "jax.buffer_donor"), &is_donor);
  if (is_paired || is_donor)
    VEC_PUSH(r->scratch, &r->importer->donations,
             (hlo_written_donation){r->place, argument, {0}, {is_paired, result}, is_paired});
}

/* For each of the value's arrays, which come after `first_leaf` others. */
static void note_memory(stablehlo_reader *r, int64_t dictionary, int64_t parameter, int first_leaf,
                        const hlo_instr *value) {
  const char *kind = mlir_string(&r->file, mlir_look_up(&r->file, dictionary, "mhlo.memory_kind"));
  for (int i = 0; *kind && i < value->shape->num_leaves; i++)
    hlo_import_memory(r->importer, parameter, first_leaf + i, kind);
}

/* Older versions of JAX give only the path, without the word before it. */
static void note_name(stablehlo_reader *r, int64_t dictionary, const hlo_instr *result) {
  hlo_module *module = r->importer->module;
  const char *name = mlir_string(&r->file, mlir_look_up(&r->file, dictionary, "jax.result_info"));
  for (int i = 0; i < result->shape->num_leaves; i++)
    VEC_PUSH(module->arena, &module->result_names,
             *name && !hlo_is_tuple(result->shape)
                 ? arena_printf(module->arena, "%s%s", strchr("[.", *name) ? "result" : "", name)
                 : NULL);
}

/* To a caller, a token is an empty array. */
static const hlo_shape *token_array(op_reading *reading) {
  return hlo_builder_shape(&reading->b, DTYPE_PRED, HLO_INTS(0));
}

/* A module that was exported for several platforms is told which one it is on. Any will do. */
static bool is_platform_index(stablehlo_reader *r, int64_t dictionary, const hlo_shape *shape) {
  int constant = mlir_look_up(&r->file, dictionary, "jax.global_constant");
  return !strcmp(mlir_string(&r->file, constant), "_platform_index") && !hlo_is_tuple(shape) &&
         !shape->rank;
}

static meshc_error *add_parameters(op_reading *reading, const region_role *role) {
  stablehlo_reader *r = reading->reader;
  int_vec taken = value_range(r, role->region->first_value, role->region->num_arguments);
  VEC_FOR_EACH(value, &role->captures) VEC_PUSH(r->scratch, &taken, *value);
  const hlo_shape *all;
  TRY(shapes_of(r, &taken, &all));
  hlo_instr *tuple =
      role->takes_tuple ? stablehlo_add(reading, HLO_PARAMETER, all, NULL, 0, NULL) : NULL;
  for (int i = 0, num_parameters = 0; i < taken.count; i++) {
    if (tuple) {
      r->values[taken.at[i]] = element_of(reading, tuple, i);
      continue;
    }
    bool is_token = role->is_entry && !all->elements[i]->num_leaves;
    int64_t dictionary = dictionary_at(r, role, "arg_attrs", i);
    reading->b.origin = stablehlo_origin(r, r->file.values.at[taken.at[i]].location);
    if (role->is_entry && is_platform_index(r, dictionary, all->elements[i])) {
      r->values[taken.at[i]] =
          hlo_build_splat(&reading->b, all->elements[i]->type, (hlo_ints){0}, (scalar){0});
      continue;
    }
    int number = num_parameters++;
    reading->name = arena_printf(reading->b.module->arena, "arg%d", number);
    hlo_pending pending = {
        stablehlo_add(reading, HLO_PARAMETER, is_token ? token_array(reading) : all->elements[i],
                      NULL, 0, &(hlo_attrs){.index = number}),
        reading->b.computation};
    r->values[taken.at[i]] = is_token ? tuple_of(reading, &(int_vec){0}) : pending.instr;
    if (is_token) continue;
    TRY_WITH(stablehlo_annotate(r, dictionary, &pending), "in %s", reading->name);
    hlo_import_pending(r->importer, &pending);
    if (!role->is_entry) continue;
    note_donation(r, dictionary, number);
    note_memory(r, dictionary, number, 0, pending.instr);
  }
  return NULL;
}

static meshc_error *add_root(op_reading *reading, const region_role *role, const mlir_op *last) {
  stablehlo_reader *r = reading->reader;
  hlo_instr_vec results = {0};
  reading->b.origin = stablehlo_origin(r, last->location);
  reading->name = "result";
  for (int i = 0, num_leaves = 0; i < last->operands.count; i++) {
    int64_t dictionary = dictionary_at(r, role, "res_attrs", i);
    hlo_instr *result = r->values[last->operands.at[i]];
    hlo_pending pending = {result, reading->b.computation};
    TRY_WITH(stablehlo_annotate(r, dictionary, &pending), "in result %d", i);
    if (pending.leaves.count) {
      result = pending.instr =
          stablehlo_add(reading, HLO_CONSTRAINT, result->shape, &result, 1, NULL);
      result->origin = result->operands[0]->origin;
      hlo_import_pending(r->importer, &pending);
    }
    if (role->is_entry && !result->shape->num_leaves)
      result = hlo_build_constant(&reading->b, token_array(reading), "");
    if (role->is_entry) note_memory(r, dictionary, HLO_THE_ROOT, num_leaves, result);
    if (role->is_entry) note_name(r, dictionary, result);
    num_leaves += result->shape->num_leaves;
    VEC_PUSH(r->scratch, &results, result);
  }
  for (int i = 0; role->passes_them_on && i < role->captures.count; i++)
    VEC_PUSH(r->scratch, &results, r->values[role->captures.at[i]]);
  reading->b.computation->root = results.count == 1 && !role->gives_tuple
                                     ? results.at[0]
                                     : hlo_build_tuple(&reading->b, results.at, results.count);
  return NULL;
}

static meshc_error *convert_region(stablehlo_reader *r, const region_role *role);

static meshc_error *convert_function(stablehlo_reader *r, const mlir_op *function, bool is_entry) {
  if (function->regions.at[0].converted) return NULL;
  return convert_region(
      r, &(region_role){function, function->regions.at, is_entry, .gives_tuple = is_entry});
}

static meshc_error *convert_what_it_uses(stablehlo_reader *r, const mlir_op *op) {
  const vhlo_op *known = stablehlo_find_op(op->name);
  const mlir_op *function;
  TRY(find_callee(r, op, &function));
  if (function) return convert_function(r, function, false);
  if (known ? known->op == HLO_CALL : !is_named(op, "sdy.manual_computation")) return NULL;
  bool is_loop = known && known->op == HLO_WHILE;
  bool controls = is_loop || (known && known->op == HLO_CONDITIONAL);
  int_vec captures = with_captures(r, op, (int_vec){0});
  if (captures.count && !controls)
    return op_error(r, op,
                    error_at(MESHC_UNSUPPORTED, r->place,
                             "its region uses a value from outside that is not a constant"));
  for (int i = 0; i < op->regions.count; i++) {
    bool is_body = is_loop && i == 1;
    TRY(convert_region(r, &(region_role){op, &op->regions.at[i], false, controls,
                                         is_loop ? is_body : controls, captures, is_body}));
  }
  return NULL;
}

static meshc_error *convert_region(stablehlo_reader *r, const region_role *role) {
  mlir_region *region = role->region;
  const mlir_op *last = region->ops.count ? VEC_LAST(&region->ops) : NULL;
  if (!is_named(last, "vhlo.return_v1") && !is_named(last, "sdy.return"))
    return last && !stablehlo_find_op(last->name)
               ? stablehlo_refuse_op(r, last)
               : malformed(r, role->owner, "a region does not end in a return");
  if (r->depth++ > HLO_MAX_NESTING)
    return error_at(MESHC_UNSUPPORTED, r->place, "computations nest over %d deep, or recurse",
                    HLO_MAX_NESTING);
  VEC_FOR_EACH(op, &region->ops) TRY(convert_what_it_uses(r, *op));
  r->depth--;

  hlo_module *module = r->importer->module;
  const char *name =
      is_named(role->owner, "vhlo.func_v1") ? stablehlo_function_name(r, role->owner) : "region";
  hlo_computation *computation = hlo_computation_new(module, arena_strdup(module->arena, name));
  op_reading reading = {
      r, {module, computation, NULL, stablehlo_origin(r, role->owner->location)}, .name = "state"};
  meshc_error *error = add_parameters(&reading, role);
  if (error) return op_error(r, role->owner, error);
  VEC_FOR_EACH(value, &region->captures) {
    const mlir_op *constant = constant_of(r, *value);
    if (!constant) continue;
    TRY(add_op(r, computation, constant));
    r->values[*value] = r->values[constant->first_result];
  }
  for (int i = 0; i < region->ops.count - 1; i++) TRY(add_op(r, computation, region->ops.at[i]));
  TRY(add_root(&reading, role, last));
  region->converted = computation;
  return hlo_import_computation(r->importer, computation);
}

const char *stablehlo_function_name(const stablehlo_reader *r, const mlir_op *function) {
  return mlir_string(&r->file, stablehlo_property(function, &function_op, "sym_name"));
}

meshc_error *stablehlo_convert_entry(stablehlo_reader *r, const mlir_op *function) {
  TRY(convert_function(r, function, true));
  r->importer->module->entry = function->regions.at[0].converted;
  return NULL;
}

void stablehlo_match_element_types(stablehlo_reader *r) {
  mlir_entry *types = r->file.types.at;
  VEC_FOR_EACH(value, &r->file.values) {
    if (!is_cast(value->op)) continue;
    const mlir_entry *to = &types[value->type];
    const mlir_entry *from = &types[r->file.values.at[value->op->operands.at[0]].type];
    if (to->kind != MLIR_SHAPED || from->kind != MLIR_SHAPED) continue;
    mlir_entry *one = &types[to->numbers[0]], *other = &types[from->numbers[0]];
    if (one->kind == MLIR_OTHER && !one->name) *one = *other;
    if (other->kind == MLIR_OTHER && !other->name) *other = *one;
  }
}
