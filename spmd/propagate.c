/* Spreads the annotations over the program, forwards, backwards and through loops, until nothing
 * changes. Lists of digits only grow, so each op is visited a bounded number of times.
 *
 * The most urgent op goes first, and among equals the earliest. An activation's sharding so runs
 * down the whole residual stream before any matmul asks whether a weight's should win. */
#include "base/heap.h"
#include "base/integers.h"
#include "spmd/relocate.h"
#include "spmd/split.h"
#include "spmd/spmd.h"

enum { MAX_GENERATED_DEPTH = 48 }; /* The partitioner recurses this far. */

/* The sharding of one array, which a loop's parameters and results share. */
typedef struct {
  hlo_sharding sharding;
  int_vec links;
  const hlo_sharding *annotation; /* Its dimensions take effect in the order of their priorities. */
  const hlo_shape *row_shape; /* If it is read row by row, and must not be split between rows. */
} slot;

/* An op, or a value that is passed on. */
typedef struct {
  const spmd_rule *rule;
  slot **slots; /* By array; NULL for a generated one. */
  bool is_queued;
} link;

typedef struct {
  hlo_module *module;
  arena *scratch;
  slot ****slots; /* By computation, instruction and leaf. */
  VEC(link) links;
  VEC(slot *) prioritized;
  heap queue;
} propagator;

bool *spmd_find_generated(const hlo_computation *sequence, arena *scratch) {
  bool *generated = ARENA_ARRAY(scratch, bool, sequence->id_limit);
  int *depth = ARENA_ARRAY(scratch, int, sequence->id_limit);
  HLO_FOR_EACH(instr, sequence) {
    bool from_nothing = hlo_op_is(instr->op, HLO_INDEX_FUNCTION) || instr->op == HLO_CONSTANT;
    for (int i = 0; i < instr->num_operands && !hlo_op_is(instr->op, HLO_GENERATES); i++) {
      const hlo_instr *operand = instr->operands[i];
      from_nothing &= generated[operand->id] || operand->shape->rank == 0;
      if (generated[operand->id])
        depth[instr->id] = (int)max64(depth[instr->id], depth[operand->id] + 1);
    }
    generated[instr->id] =
        from_nothing && instr->shape->rank > 0 && depth[instr->id] <= MAX_GENERATED_DEPTH;
  }
  return generated;
}

static slot **new_slots(propagator *p, const hlo_shape *shape) {
  slot **slots = ARENA_ARRAY(p->scratch, slot *, shape->num_leaves);
  for (int i = 0; i < shape->num_leaves; i++) {
    int rank = (hlo_is_tuple(shape) ? shape->elements[i] : shape)->rank;
    slots[i] = ARENA_NEW(p->scratch, slot);
    slots[i]->sharding = (hlo_sharding){rank, (uint32_t)((UINT64_C(1) << rank) - 1)};
  }
  return slots;
}

static void enqueue(propagator *p, int index) {
  link *l = &p->links.at[index];
  if (!l->is_queued) heap_push(p->scratch, &p->queue, (int64_t)l->rule->urgency << 32 | index);
  l->is_queued = true;
}

static void add_link(propagator *p, const spmd_rule *rule, slot **slots) {
  for (int array = 0; array < rule->num_arrays; array++)
    if (slots[array]) VEC_PUSH(p->scratch, &slots[array]->links, p->links.count);
  VEC_PUSH(p->scratch, &p->links, (link){rule, slots});
  enqueue(p, p->links.count - 1);
}

static void tie(propagator *p, const hlo_shape *shape, slot *from, slot *to) {
  if (from && from != to)
    add_link(p, spmd_identity_rule(p->scratch, shape),
             ARENA_COPY(p->scratch, slot *, ((slot *[]){from, to}), 2));
}

static void tie_tuple(propagator *p, slot ***slots, const hlo_instr *tuple, slot **to) {
  for (int i = 0; i < tuple->num_operands; i++)
    tie(p, tuple->operands[i]->shape, slots[tuple->operands[i]->id][0], to[i]);
}

static void link_op(propagator *p, slot ***slots, const hlo_instr *instr) {
  const spmd_rule *rule = spmd_rule_of(p->scratch, instr);
  slot **arrays = ARENA_ARRAY(p->scratch, slot *, rule->num_arrays);
  for (int i = 0; i < rule->num_arrays; i++)
    arrays[i] = i < instr->num_operands ? slots[rule->operands[i]->id][0]
                                        : slots[instr->id][i - instr->num_operands];
  if (rule->factors.count || rule->manual) add_link(p, rule, arrays);
}

/* Splitting one element would leave it on one device and padding on the others. Copies do better,
 * and nobody can tell, except in an argument or a result. */
static void apply_annotation(propagator *p, const hlo_instr *instr, slot *own) {
  own->sharding = *hlo_sharding_of(instr);
  for (int d = 0; d < instr->shape->rank && instr->op == HLO_CONSTRAINT; d++)
    if (instr->shape->dims[d] == 1) own->sharding.dims[d] = (hlo_digits){0};
  for (int d = 0; d < instr->shape->rank; d++) {
    if (!own->sharding.priorities[d]) continue;
    if (!own->annotation) VEC_PUSH(p->scratch, &p->prioritized, own);
    if (!own->annotation) own->annotation = ARENA_COPY(p->scratch, hlo_sharding, &own->sharding, 1);
    own->sharding.dims[d] = (hlo_digits){0};
    own->sharding.open_dims &= ~(1U << d);
  }
}

static slot ***link_sequence(propagator *p, const hlo_computation *sequence, slot **state);

/* A loop that reads one row of an array in each trip would fetch each from its owner. Unless the
 * caller has placed that array, it is better split some other way, once, before the loop. */
static void keep_rows_together(const hlo_instr *loop, slot **state) {
  const hlo_computation *body = loop->attr.callee;
  HLO_FOR_EACH(instr, body) {
    if (instr->op != HLO_DYNAMIC_SLICE) continue;
    const hlo_instr *stack = instr->operands[0];
    if (stack->op != HLO_TUPLE_ELEMENT || stack->operands[0]->op != HLO_PARAMETER ||
        body->root->operands[stack->attr.index] != stack)
      continue;
    hlo_op source = loop->operands[0]->operands[stack->attr.index]->op;
    if (source == HLO_PARAMETER || source == HLO_CONSTRAINT || source == HLO_TUPLE_ELEMENT ||
        instr->shape->count == 1)
      continue;
    slot *own = state[stack->attr.index];
    own->row_shape = instr->shape;
    for (int d = 0; d < stack->shape->rank; d++)
      if (instr->shape->dims[d] == 1) own->sharding.open_dims &= ~(1U << d);
  }
}

static void link_callees(propagator *p, slot ***slots, const hlo_instr *instr) {
  slot **results = slots[instr->id], **parameters = results;
  if (instr->op == HLO_WHILE) {
    keep_rows_together(instr, results);
  } else {
    parameters = new_slots(p, instr->operands[1]->shape);
    tie_tuple(p, slots, instr->operands[1], parameters);
  }
  HLO_FOR_EACH_CALLEE(callee, instr) {
    slot ***inner = link_sequence(p, callee, parameters);
    if (callee != instr->attr.condition) tie_tuple(p, inner, callee->root, results);
  }
}

/* `state` has the slots of a loop's or a branch's parameter, and is NULL for the entry. */
static slot ***link_sequence(propagator *p, const hlo_computation *sequence, slot **state) {
  slot ***slots = p->slots[sequence->id] = ARENA_ARRAY(p->scratch, slot **, sequence->id_limit);
  const bool *generated = spmd_find_generated(sequence, p->scratch);
  HLO_FOR_EACH(instr, sequence) {
    slot ***own = &slots[instr->id];
    if (instr->op == HLO_TUPLE) continue;
    if (generated[instr->id])
      *own = ARENA_NEW(p->scratch, slot *);
    else if (instr->op == HLO_TUPLE_ELEMENT)
      *own = slots[instr->operands[0]->id] + instr->attr.index;
    else
      *own = instr->op == HLO_PARAMETER && state ? state : new_slots(p, instr->shape);
    if (instr->shardings && (instr->op == HLO_CONSTRAINT || (instr->op == HLO_PARAMETER && !state)))
      apply_annotation(p, instr, **own);
    if (instr->op == HLO_WHILE || instr->op == HLO_BARRIER)
      tie_tuple(p, slots, instr->operands[0], *own);
    else if (!generated[instr->id] && instr->op != HLO_TUPLE_ELEMENT &&
             instr->op != HLO_CONDITIONAL)
      link_op(p, slots, instr);
    if (hlo_op_is(instr->op, HLO_CONTROLS)) link_callees(p, slots, instr);
  }
  return slots;
}

/* Moves the digits between rows to the first dimension within them that they divide. */
static void split_within_rows(const hlo_mesh *mesh, const hlo_shape *row, hlo_sharding *sharding) {
  for (int from = 0; from < row->rank; from++) {
    hlo_digits *digits = &sharding->dims[from];
    for (int to = 0; to < row->rank && row->dims[from] == 1 && digits->count; to++) {
      if (row->dims[to] %
          (hlo_digits_size(mesh, &sharding->dims[to]) * hlo_digits_size(mesh, digits)))
        continue;
      for (int i = 0; i < digits->count; i++) hlo_digits_add(&sharding->dims[to], digits->at[i]);
      *digits = (hlo_digits){0};
    }
  }
}

static void visit(propagator *p, const link *l, spmd_array *arrays) {
  const spmd_rule *rule = l->rule;
  bool is_split = rule->manual;
  for (int array = 0; array < rule->num_arrays; array++) {
    arrays[array].sharding = l->slots[array] ? &l->slots[array]->sharding : NULL;
    is_split |= l->slots[array] && hlo_sharding_digits(arrays[array].sharding);
  }
  if (!is_split) return;
  spmd_split split = spmd_choose_split(&p->module->mesh, rule, arrays, SPMD_TO_PROPAGATE);
  for (int array = 0; array < rule->num_arrays; array++) {
    slot *own = l->slots[array];
    if (!own) continue;
    hlo_sharding model = spmd_sharding_under(&p->module->mesh, rule, &split, array);
    if (own->row_shape) split_within_rows(&p->module->mesh, own->row_shape, &model);
    /* The digits of a dimension that is still hidden are taken all the same. */
    if (spmd_extend_sharding(&own->sharding, &model,
                             own->annotation ? hlo_sharding_digits(own->annotation) : 0))
      VEC_FOR_EACH(index, &own->links) enqueue(p, *index);
  }
}

static void run_to_fixed_point(propagator *p) {
  int most_arrays = 0;
  VEC_FOR_EACH(l, &p->links) most_arrays = (int)max64(most_arrays, l->rule->num_arrays);
  spmd_array *arrays = ARENA_ARRAY(p->scratch, spmd_array, most_arrays);
  while (p->queue.count) {
    link *l = &p->links.at[heap_pop(&p->queue) & INT32_MAX];
    visit(p, l, arrays);
    l->is_queued = false;
  }
}

static void reveal_priority(propagator *p, slot *own, int priority) {
  for (int d = 0; d < own->sharding.rank; d++) {
    if (own->annotation->priorities[d] != priority) continue;
    own->sharding.dims[d] = own->annotation->dims[d];
    own->sharding.open_dims |= own->annotation->open_dims & 1U << d;
    VEC_FOR_EACH(index, &own->links) enqueue(p, *index);
  }
}

static const hlo_sharding *closed(propagator *p, hlo_sharding sharding) {
  sharding.open_dims = 0;
  memset(sharding.priorities, 0, sizeof sharding.priorities);
  return hlo_intern_sharding(p->module, &sharding);
}

/* A result that is not annotated lies as the argument that it replaces does. */
static const slot **tie_donations(propagator *p, slot ***slots) {
  const hlo_computation *entry = p->module->entry;
  const slot **replaced = ARENA_ARRAY(p->scratch, const slot *, entry->root->num_operands);
  VEC_FOR_EACH(donation, &p->module->donations) {
    if (donation->result == HLO_ANY_RESULT) continue;
    const hlo_instr *argument = entry->parameters.at[donation->argument];
    const hlo_instr *result = entry->root->operands[donation->result];
    if (argument->shape != result->shape) continue;
    tie(p, result->shape, slots[result->id][0], slots[argument->id][0]);
    replaced[donation->result] = slots[argument->id][0];
  }
  return replaced;
}

static void shard_results(propagator *p, slot ***slots, const slot **replaced) {
  hlo_instr *root = p->module->entry->root;
  const hlo_sharding **shardings =
      ARENA_ARRAY(p->module->arena, const hlo_sharding *, root->num_operands);
  for (int i = 0; i < root->num_operands; i++) {
    const hlo_instr *result = root->operands[i];
    const slot *model = replaced[i] ? replaced[i] : slots[result->id][0];
    hlo_sharding sharding = {result->shape->rank};
    if (result->op == HLO_CONSTRAINT) {
      sharding = *hlo_sharding_of(result);
      spmd_extend_sharding(&sharding, &model->sharding, 0);
    } else if (model) {
      sharding = model->sharding;
    }
    shardings[i] = closed(p, sharding);
  }
  root->shardings = shardings;
}

static void write_back(propagator *p, const hlo_computation *sequence) {
  HLO_FOR_EACH(instr, sequence) {
    slot **slots = p->slots[sequence->id][instr->id];
    if (!slots || (instr->shape->num_leaves && !slots[0])) continue;
    const hlo_sharding **shardings =
        ARENA_ARRAY(p->module->arena, const hlo_sharding *, instr->shape->num_leaves);
    for (int i = 0; i < instr->shape->num_leaves; i++) shardings[i] = closed(p, slots[i]->sharding);
    instr->shardings = shardings;
  }
}

meshc_error *spmd_propagate(hlo_module *module, arena *scratch) {
  hlo_computation_vec computations = hlo_module_computations(module, scratch);

  propagator p = {module, scratch, ARENA_ARRAY(scratch, slot ***, module->computation_id_limit)};
  slot ***entry_slots = link_sequence(&p, module->entry, NULL);
  const slot **replaced = tie_donations(&p, entry_slots);
  run_to_fixed_point(&p);
  for (int priority = 1; priority <= UINT8_MAX; priority++) {
    VEC_FOR_EACH(own, &p.prioritized) reveal_priority(&p, *own, priority);
    if (p.queue.count) run_to_fixed_point(&p);
  }
  shard_results(&p, entry_slots, replaced);
  VEC_FOR_EACH(computation, &computations) {
    if (!p.slots[(*computation)->id]) continue;
    write_back(&p, *computation);
    spmd_relocate(module, *computation, scratch);
  }
  return NULL;
}
