/* Writes a plan's facts into the executable's message. Every figure is read off the plan's own
 * steps and buffers. */
#include "compiler/describe.h"

#include <math.h>

#include "base/integers.h"
#include "codegen/codegen.h"
#include "hlo/query.h"
#include "passes/loops.h"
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

/* A loop that is not counted counts once, and a conditional as its dearest branch. */
static int64_t bytes_sent(const hlo_mesh *mesh, const plan_sequence *steps) {
  int64_t sent = 0;
  VEC_FOR_EACH(step, steps) {
    int64_t own = step->kind == PLAN_START ? hlo_bytes_sent(mesh, step->instr) : 0;
    if (step->kind == PLAN_LOOP)
      own = saturating_multiply(
          saturating_add(bytes_sent(mesh, &step->condition), bytes_sent(mesh, &step->body)),
          loop_trips(step->instr));
    VEC_FOR_EACH(branch, &step->branches) own = max64(own, bytes_sent(mesh, branch));
    sent = saturating_add(sent, own);
  }
  return sent;
}

static int64_t nanoseconds(double seconds) {
  return (int64_t)fmax(-0x1p62, fmin(ceil(seconds * 1e9), 0x1p62));
}

static Mexe__Report__Move *describe_move(arena *a, const fit_record *record) {
  static const char *const kinds[] = {
      [FIT_RECOMPUTE] = "recompute", [FIT_UNSTACK] = "unstack", [FIT_CHUNK] = "chunk"};
  Mexe__Report__Move *message = MESSAGE_NEW(a, Mexe__Report__Move, mexe__report__move);
  message->kind = borrowed(kinds[record->kind]);
  message->count = record->count;
  message->pieces = record->pieces;
  message->saved_bytes = record->bytes;
  message->added_nanoseconds = nanoseconds(record->seconds);
  message->shape = borrowed(hlo_shape_string(a, record->shape));
  message->op = borrowed(hlo_ops[record->op].name);
  message->op_name = borrowed(record->origin->op_name);
  message->source_file = borrowed(record->origin->source_file);
  message->source_line = record->origin->source_line;
  return message;
}

static void describe_fit(arena *a, const pipeline *p, Mexe__Report *report) {
  report->reserve_bytes = p->reserve;
  report->has_limit = p->limit != FIT_NO_LIMIT;
  report->limit_bytes = report->has_limit ? p->limit : 0;
  report->step_nanoseconds = nanoseconds(p->fit.plan->duration.seconds);
  report->exposed_nanoseconds = nanoseconds(p->fit.plan->duration.exposed);
  report->unfitted_bytes = p->fit.first_peak;
  report->moves = ARENA_ARRAY(a, Mexe__Report__Move *, p->fit.moves.count);
  VEC_FOR_EACH(record, &p->fit.moves) report->moves[report->n_moves++] = describe_move(a, record);
}

static Mexe__Report *describe_report(arena *a, const pipeline *p) {
  const plan *made = p->fit.plan;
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
  report->wire_bytes = bytes_sent(&made->module->mesh, &made->steps);
  describe_fit(a, p, report);
  return report;
}

Mexe__Executable *describe_plan(arena *a, const pipeline *p) {
  Mexe__Executable *executable = MESSAGE_NEW(a, Mexe__Executable, mexe__executable);
  executable->name = borrowed(p->module->name);
  executable->target = describe_target(a, &p->target);
  executable->mesh = describe_mesh(a, &p->module->mesh);
  executable->arena_bytes = p->fit.plan->arena_bytes;
  executable->report = describe_report(a, p);
  describe_signature(a, p->fit.plan, executable);
  return executable;
}
