/* Adds one op. Most are HLO's under another name, and the rest take a few instructions. */
#include <stdlib.h>

#include "base/integers.h"
#include "hlo/read/stablehlo/reader.h"

static const vhlo_op known_ops[] = {
#include "hlo/read/stablehlo/ops.def"
};

static int compare_name(const void *name, const void *known) {
  return strcmp(name, ((const vhlo_op *)known)->name);
}

const vhlo_op *stablehlo_find_op(const char *name) {
  static const char dialect[] = "vhlo.";
  if (strncmp(name, dialect, strlen(dialect)) != 0) return NULL;
  return bsearch(name + strlen(dialect), known_ops, COUNT_OF(known_ops), sizeof *known_ops,
                 compare_name);
}

hlo_op stablehlo_composite_op(const stablehlo_reader *r, const mlir_op *op) {
  static const char dialect[] = "chlo.";
  const vhlo_op *known = stablehlo_find_op(op->name);
  const char *name = known ? mlir_string(&r->file, stablehlo_property(op, known, "name")) : "";
  if (strncmp(name, dialect, strlen(dialect)) != 0) return HLO_NUM_OPS;
  if (!strcmp(name, "chlo.top_k")) return HLO_TOPK;
  hlo_op same = hlo_op_named(name + strlen(dialect), false);
  return same != HLO_NUM_OPS && hlo_op_is(same, HLO_ELEMENTWISE) ? same : HLO_NUM_OPS;
}

hlo_instr *stablehlo_add(op_reading *reading, hlo_op op, const hlo_shape *shape,
                         hlo_instr *const *operands, int count, const hlo_attrs *attrs) {
  hlo_instr *instr = hlo_add_unchecked(&reading->b, op, shape, operands, count, attrs);
  instr->name = reading->name;
  return instr;
}

static int property_of(const op_reading *reading, const char *name) {
  return stablehlo_property(reading->op, reading->known, name);
}

static hlo_instr *reshaped(op_reading *reading, hlo_instr *x, const hlo_dims *dims) {
  const hlo_shape *shape = hlo_builder_shape(&reading->b, x->shape->type, hlo_ints_of(dims));
  return shape == x->shape ? x : stablehlo_add(reading, HLO_RESHAPE, shape, &x, 1, NULL);
}

/* NULL if it is malformed, like the next two. */
static hlo_instr *add_constant(op_reading *reading) {
  stablehlo_reader *r = reading->reader;
  const hlo_shape *shape = reading->shape;
  bool is_splat;
  hlo_attrs attrs = {.literal =
                         stablehlo_elements(reading->b.module->arena,
                                            mlir_attribute(&r->file, property_of(reading, "value")),
                                            shape, &is_splat)};
  if (!attrs.literal) return NULL;
  if (!is_splat || !shape->rank)
    return stablehlo_add(reading, HLO_CONSTANT, shape, NULL, 0, &attrs);
  const hlo_shape *one = hlo_builder_shape(&reading->b, shape->type, (hlo_ints){0});
  hlo_instr *element = stablehlo_add(reading, HLO_CONSTANT, one, NULL, 0, &attrs);
  return stablehlo_add(reading, HLO_BROADCAST, shape, &element, 1, NULL);
}

/* HLO's neither stretches a dimension of size 1 nor changes the order of the others. */
static hlo_instr *add_broadcast(op_reading *reading) {
  if (!reading->num_operands) return NULL;
  hlo_instr *x = reading->operands[0];
  const hlo_shape *shape = reading->shape;
  hlo_dims trailing = hlo_dims_range(shape->rank - x->shape->rank, x->shape->rank);
  hlo_ints given = reading->known->attributes ? stablehlo_ints(reading, "broadcast_dimensions")
                                              : hlo_ints_of(&trailing);
  if (hlo_is_tuple(x->shape) || given.count != x->shape->rank) return NULL;
  hlo_dims dims = {0}, places = {0}, order = {0};
  for (int d = 0; d < given.count; d++) {
    if (given.at[d] < 0 || given.at[d] >= shape->rank || hlo_ints_find(given, given.at[d]) != d)
      return NULL;
    if (x->shape->dims[d] == 1 && shape->dims[given.at[d]] != 1) continue;
    hlo_dims_add(&dims, x->shape->dims[d]);
    hlo_dims_add(&places, given.at[d]);
  }
  for (int d = 0; d < shape->rank; d++)
    if (hlo_ints_find(hlo_ints_of(&places), d) >= 0)
      hlo_dims_add(&order, hlo_ints_find(hlo_ints_of(&places), d));
  x = hlo_build_transpose(&reading->b, reshaped(reading, x, &dims), hlo_ints_of(&order));
  places = hlo_dims_pick(hlo_ints_of(&places), hlo_ints_of(&order));
  hlo_attrs attrs = {.dims = {places.count, ARENA_COPY(reading->b.module->arena, int64_t, places.at,
                                                       places.count)}};
  return stablehlo_add(reading, HLO_BROADCAST, shape, &x, 1, &attrs);
}

/* HLO's all-to-all leaves the parts along the dimension that it split. */
static hlo_instr *rejoin_parts(op_reading *reading, hlo_instr *x) {
  int64_t from = stablehlo_int(reading, "split_dimension");
  int64_t to = stablehlo_int(reading, "concat_dimension");
  int64_t count = stablehlo_int(reading, "split_count"), rank = x->shape->rank;
  if (from < 0 || from >= rank || to < 0 || to >= rank || count < 1 || count > HLO_MAX_DEVICES ||
      x->shape->dims[from] % count)
    return NULL;
  if (from == to) return x;
  hlo_builder *b = &reading->b;
  hlo_instr *parts = hlo_build_split_dim(b, x, (int)from, count);
  return hlo_build_merge_dims(b, hlo_build_move_dim(b, parts, (int)from, (int)to), (int)to);
}

static void read_groups(op_reading *reading, int groups, hlo_pending *pending) {
  hlo_ints dims = {0}, devices = stablehlo_tensor_ints(reading, groups, &dims);
  if (devices.count) pending->groups = (hlo_device_grid){dims, devices};
}

static void read_collective(op_reading *reading, hlo_pending *pending) {
  int groups = property_of(reading, "replica_groups");
  if (groups >= 0) read_groups(reading, groups, pending);
  pending->has_channel = stablehlo_int(reading, "channel_id") > 0;
  pending->has_global_ids = hlo_op_takes_global_ids(pending->instr->op) &&
                            stablehlo_int(reading, "use_global_device_ids");
}

static hlo_instr *add_all_to_all(op_reading *reading, const hlo_attrs *attrs) {
  hlo_instr **results = ARENA_ARRAY(reading->reader->scratch, hlo_instr *, reading->num_operands);
  for (int i = 0; i < reading->num_operands; i++) {
    hlo_instr *x = reading->operands[i];
    hlo_pending pending = {stablehlo_add(reading, HLO_ALL_TO_ALL, x->shape, &x, 1, attrs),
                           reading->b.computation};
    read_collective(reading, &pending);
    hlo_import_pending(reading->reader->importer, &pending);
    if (!(results[i] = rejoin_parts(reading, pending.instr))) return NULL;
  }
  if (reading->num_operands == 1) return results[0];
  return stablehlo_add(reading, HLO_TUPLE, reading->shape, results, reading->num_operands, NULL);
}

/* The configuration is a string or, under one of several names, a dictionary. */
static int find_config(const op_reading *reading) {
  const mlir_file *file = &reading->reader->file;
  int config = mlir_look_up(file, reading->op->dictionary, "mhlo.backend_config");
  if (config < 0) config = mlir_look_up(file, reading->op->dictionary, "mhlo.attributes");
  return config < 0 ? property_of(reading, "backend_config") : config;
}

static void read_custom_call(op_reading *reading, hlo_pending *pending) {
  stablehlo_reader *r = reading->reader;
  hlo_instr *call = pending->instr;
  hlo_branches called = {call->attr.callee != NULL, &(hlo_computation *){call->attr.callee}};
  const char *target = mlir_string(&r->file, property_of(reading, "call_target_name"));
  int config = find_config(reading);
  const mlir_entry *entry = mlir_attribute(&r->file, config);
  text printed = {r->scratch};
  if (entry->kind == MLIR_STRING)
    text_add_bytes(&printed, entry->bytes, entry->size);
  else
    stablehlo_print_attribute(&printed, r, config);
  pending->backend_config = printed.chars;
  pending->backend_config_size = printed.length;

  if (!strcmp(target, "ragged_all_to_all")) {
    int64_t channel = 0;
    call->op = HLO_RAGGED_ALL_TO_ALL;
    call->attr = (hlo_attrs){0};
    read_groups(reading, mlir_look_up(&r->file, config, "replica_groups"), pending);
    stablehlo_integer(&r->file, mlir_look_up(&r->file, config, "channel_id"), &channel);
    pending->has_channel = channel > 0;
    return;
  }
  hlo_import_op(r->importer, call, "custom-call", target);
  if (call->op != HLO_CUSTOM_CALL) return;
  call->attr.custom.has_side_effect = stablehlo_int(reading, "has_side_effect") != 0;
  hlo_import_called(call, called);
}

static hlo_instr *add_barrier(op_reading *reading) {
  hlo_instr **operands = reading->operands;
  hlo_instr *all = reading->num_operands == 1
                       ? operands[0]
                       : stablehlo_add(reading, HLO_TUPLE, reading->shape, operands,
                                       reading->num_operands, NULL);
  return stablehlo_add(reading, HLO_BARRIER, reading->shape, &all, 1, NULL);
}

static hlo_instr *add_instructions(op_reading *reading, hlo_attrs attrs) {
  hlo_op op = reading->known->op, same = stablehlo_composite_op(reading->reader, reading->op);
  if (same != HLO_NUM_OPS) op = same;
  if (op == HLO_TOPK) {
    const hlo_shape *top = reading->shape->num_elements ? reading->shape->elements[0] : NULL;
    attrs.topk.k = top && top->rank ? top->dims[top->rank - 1] : 0;
    attrs.topk.largest = true;
  }
  if (!stablehlo_read_attrs(reading, op, &attrs)) return NULL;
  if (op == HLO_CONSTANT) return add_constant(reading);
  if (op == HLO_BROADCAST) return add_broadcast(reading);
  if (op == HLO_ALL_TO_ALL) return add_all_to_all(reading, &attrs);
  if (op == HLO_BARRIER) return add_barrier(reading);
  /* The last operand of these is a shape, which the result's type gives already. */
  int count = reading->num_operands;
  if (op == HLO_IOTA || op == HLO_RESHAPE || op == HLO_RNG)
    count = (int)min64(count, hlo_ops[op].num_operands);
  return stablehlo_add(reading, op, reading->shape, reading->operands, count, &attrs);
}

meshc_error *stablehlo_add_op(op_reading *reading, hlo_attrs attrs, hlo_instr **out) {
  stablehlo_reader *r = reading->reader;
  hlo_pending pending = { *out = add_instructions(reading, attrs), reading->b.computation};
  hlo_op op = reading->known->op;
  if (*out && op == HLO_CUSTOM_CALL) read_custom_call(reading, &pending);
  if (*out && op != HLO_ALL_TO_ALL && hlo_op_is(op, HLO_COLLECTIVE))
    read_collective(reading, &pending);
  if (!*out || reading->bad_attribute || (*out)->shape != reading->shape)
    return hlo_error(MESHC_INVALID_INPUT,
                     &(hlo_instr){.name = reading->name, .origin = reading->b.origin},
                     "this %s has a missing, invalid or unsupported %s", reading->op->name,
                     reading->bad_attribute ? reading->bad_attribute : "attribute");
  if (op == HLO_ALL_TO_ALL) return NULL;
  TRY_WITH(stablehlo_annotate(r, reading->op->dictionary, &pending), "in %s", reading->name);
  hlo_import_pending(r->importer, &pending);
  return NULL;
}
