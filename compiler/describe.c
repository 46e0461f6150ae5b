/* Writes a plan's facts into the executable's message. Every figure is read off the plan's own
 * steps and buffers. */
#include "compiler/describe.h"

#include "base/integers.h"
#include "codegen/codegen.h"
#include "hlo/query.h"
#include "proto/message.h"

/* protobuf-c's strings are not const, though it only reads them. */
static char *borrowed(const char *string) { return (char *)(string ? string : ""); }

static Mexe__Target *describe_target(arena *a, const target *t) {
  Mexe__Target *message = MESSAGE_NEW(a, Mexe__Target, mexe__target);
  message->platform = t->platform == TARGET_CUDA ? MEXE__PLATFORM__CUDA : MEXE__PLATFORM__CPU;
  message->name = borrowed(t->name);
  message->architecture = borrowed(t->architecture);
  message->cpu_features = (char **)t->cpu_features.at;
  message->n_cpu_features = t->cpu_features.count;
  message->compute_capability = t->compute_capability;
  return message;
}

static Mexe__Mesh *describe_mesh(arena *a, const hlo_mesh *mesh) {
  Mexe__Mesh *message = MESSAGE_NEW(a, Mexe__Mesh, mexe__mesh);
  message->axes = ARENA_ARRAY(a, Mexe__Mesh__Axis *, mesh->axes.count);
  VEC_FOR_EACH(axis, &mesh->axes) {
    Mexe__Mesh__Axis *own = message->axes[message->n_axes++] =
        MESSAGE_NEW(a, Mexe__Mesh__Axis, mexe__mesh__axis);
    own->name = borrowed(axis->name);
    own->size = axis->size;
  }
  return message;
}

static Mexe__Tensor *describe_tensor(arena *a, const hlo_mesh *mesh,
                                     const hlo_global_value *value) {
  Mexe__Tensor *tensor = MESSAGE_NEW(a, Mexe__Tensor, mexe__tensor);
  int rank = value->shape->rank;
  tensor->name = borrowed(value->name);
  tensor->type = value->shape->type;
  tensor->n_dims = tensor->n_sharding = rank;
  tensor->dims = (int64_t *)value->shape->dims;
  tensor->sharding = ARENA_ARRAY(a, Mexe__AxisList *, rank);
  for (int d = 0; d < rank; d++)
    tensor->sharding[d] = codegen_axis_list(a, mesh, &value->sharding->dims[d]);
  return tensor;
}

static void describe_signature(arena *a, const plan *p, Mexe__Executable *executable) {
  const hlo_module *module = p->module;
  executable->arguments = ARENA_ARRAY(a, Mexe__Tensor *, module->arguments.count);
  VEC_FOR_EACH(argument, &module->arguments)
    executable->arguments[executable->n_arguments++] = describe_tensor(a, &module->mesh, argument);
  executable->results = ARENA_ARRAY(a, Mexe__Tensor *, module->results.count);
  VEC_FOR_EACH(result, &module->results) {
    const plan_buffer *buffer = p->results.at[executable->n_results];
    Mexe__Tensor *tensor = executable->results[executable->n_results++] =
        describe_tensor(a, &module->mesh, result);
    tensor->is_aliased = buffer->space == PLAN_ARGUMENT;
    tensor->aliased_argument = tensor->is_aliased ? buffer->index : 0;
  }
}

static Mexe__Report__Buffer *describe_buffer(arena *a, const plan *p, const plan_buffer *buffer) {
  static const Mexe__Report__Space spaces[] = {[PLAN_ARGUMENT] = MEXE__REPORT__SPACE__ARGUMENT,
                                               [PLAN_OUTPUT] = MEXE__REPORT__SPACE__OUTPUT,
                                               [PLAN_CONSTANT] = MEXE__REPORT__SPACE__CONSTANT,
                                               [PLAN_TEMP] = MEXE__REPORT__SPACE__TEMP};
  Mexe__Report__Buffer *message = MESSAGE_NEW(a, Mexe__Report__Buffer, mexe__report__buffer);
  const hlo_instr *value = buffer->value;
  message->name = buffer->space == PLAN_ARGUMENT
                      ? borrowed(p->module->arguments.at[buffer->index].name)
                  : buffer->space == PLAN_OUTPUT ? arena_printf(a, "out%d", buffer->index)
                  : buffer->is_workspace         ? arena_printf(a, "workspace of %s", value->name)
                                                 : borrowed(value->name);
  message->space = spaces[buffer->space];
  message->offset = buffer->offset;
  message->bytes = buffer->bytes;
  message->first_step = buffer->first_step;
  message->last_step = buffer->last_step;
  if (!buffer->is_workspace && !hlo_is_tuple(value->shape))
    message->shape = borrowed(hlo_shape_string(a, value->shape));
  message->op = borrowed(buffer->is_workspace ? "workspace" : hlo_ops[value->op].name);
  message->op_name = borrowed(value->origin->op_name);
  message->source_file = borrowed(value->origin->source_file);
  message->source_line = value->origin->source_line;
  return message;
}

static Mexe__Report__Warning *describe_warning(arena *a, const hlo_warning *warning) {
  Mexe__Report__Warning *message = MESSAGE_NEW(a, Mexe__Report__Warning, mexe__report__warning);
  const hlo_origin *origin = warning->origin;
  message->message = borrowed(warning->message);
  message->source_file = borrowed(origin->source_file ? origin->source_file : origin->place.file);
  message->source_line = origin->source_file ? origin->source_line : origin->place.line;
  message->bytes = warning->bytes;
  message->count = warning->count;
  return message;
}

typedef struct {
  arena *arena;
  const hlo_mesh *mesh;
  map groupings;
  int64_t direct_peers;
} traffic;

/* Returns the bytes sent. A loop that is not counted counts once, and a conditional as its dearest
 * branch. */
static int64_t add_traffic(traffic *t, const plan_sequence *steps) {
  int64_t sent = 0;
  VEC_FOR_EACH(step, steps) {
    const hlo_instr *instr = step->instr;
    if (step->kind == PLAN_LOOP) {
      int64_t once = saturating_add(add_traffic(t, &step->condition), add_traffic(t, &step->body));
      sent = saturating_add(
          sent,
          saturating_multiply(once, instr->attr.loop.counted ? instr->attr.loop.trip_count : 1));
    }
    int64_t dearest = 0;
    VEC_FOR_EACH(branch, &step->branches) dearest = max64(dearest, add_traffic(t, branch));
    sent = saturating_add(sent, dearest);
    if (step->kind != PLAN_START) continue;
    sent = saturating_add(sent, hlo_bytes_sent(t->mesh, instr));
    hlo_digits group = instr->op == HLO_PERMUTE ? hlo_digits_of_set((1U << t->mesh->num_digits) - 1)
                                                : instr->attr.group;
    *map_slot(t->arena, &t->groupings, &group, sizeof group) = t;
    if (instr->op == HLO_PERMUTE) t->direct_peers = max64(t->direct_peers, 2);
    if (instr->op == HLO_ALL_TO_ALL)
      t->direct_peers = max64(t->direct_peers, hlo_digits_size(t->mesh, &group) - 1);
  }
  return sent;
}

static void describe_limit(const pipeline *p, const traffic *t, Mexe__Report *report) {
  size_option reserve = p->options->reserve, limit = p->options->limit;
  if (reserve.kind == SIZE_DEFAULT)
    reserve.bytes = target_reserve_bytes(&p->target, (int)t->groupings.count, t->direct_peers);
  report->reserve_bytes = reserve.bytes;
  report->has_limit =
      limit.kind == SIZE_GIVEN || (limit.kind == SIZE_DEFAULT && p->target.memory_bytes);
  report->limit_bytes =
      limit.kind == SIZE_DEFAULT ? max64(0, p->target.memory_bytes - reserve.bytes) : limit.bytes;
}

static Mexe__Report *describe_report(arena *a, const pipeline *p) {
  const plan *made = p->plan;
  Mexe__Report *report = MESSAGE_NEW(a, Mexe__Report, mexe__report);
  report->buffers = ARENA_ARRAY(a, Mexe__Report__Buffer *, made->buffers.count);
  VEC_FOR_EACH(buffer, &made->buffers) {
    report->buffers[report->n_buffers++] = describe_buffer(a, made, *buffer);
    if ((*buffer)->space == PLAN_ARGUMENT) report->argument_bytes += (*buffer)->bytes;
  }
  VEC_FOR_EACH(buffer, &made->results) {
    report->output_bytes += (*buffer)->bytes;
    if ((*buffer)->space == PLAN_ARGUMENT) report->alias_bytes += (*buffer)->bytes;
  }
  report->warnings = ARENA_ARRAY(a, Mexe__Report__Warning *, made->module->warnings.count);
  VEC_FOR_EACH(warning, &made->module->warnings)
    report->warnings[report->n_warnings++] = describe_warning(a, *warning);
  report->temp_bytes = made->arena_bytes + made->constant_bytes;
  report->steps = made->num_steps;
  report->flops = p->flops;
  traffic t = {a, &made->module->mesh};
  report->wire_bytes = add_traffic(&t, &made->steps);
  describe_limit(p, &t, report);
  return report;
}

Mexe__Executable *describe_plan(arena *a, const pipeline *p) {
  Mexe__Executable *executable = MESSAGE_NEW(a, Mexe__Executable, mexe__executable);
  executable->name = borrowed(p->module->name);
  executable->target = describe_target(a, &p->target);
  executable->mesh = describe_mesh(a, &p->module->mesh);
  executable->arena_bytes = p->plan->arena_bytes;
  executable->report = describe_report(a, p);
  describe_signature(a, p->plan, executable);
  return executable;
}
