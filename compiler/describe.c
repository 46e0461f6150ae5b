/* Writes a plan's target, mesh, signature and report into the executable's message. */
#include "compiler/describe.h"

#include "codegen/codegen.h"
#include "compiler/explain/explain.h"
#include "proto/message.h"

static Mexe__Target *describe_target(arena *a, const target *t) {
  Mexe__Target *message = MESSAGE_NEW(a, Mexe__Target, mexe__target);
  message->platform = t->platform == TARGET_CUDA ? MEXE__PLATFORM__CUDA : MEXE__PLATFORM__CPU;
  message->name = message_string(t->name);
  message->architecture = message_string(t->architecture);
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
    own->name = message_string(axis->name);
    own->size = axis->size;
  }
  return message;
}

static Mexe__Tensor *describe_tensor(arena *a, const hlo_mesh *mesh,
                                     const hlo_global_value *value) {
  Mexe__Tensor *tensor = MESSAGE_NEW(a, Mexe__Tensor, mexe__tensor);
  int rank = value->shape->rank;
  tensor->name = message_string(value->name);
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
  VEC_FOR_EACH(buffer, &p->buffers)
    if ((*buffer)->space == PLAN_ARGUMENT)
      executable->arguments[(*buffer)->index]->is_on_host = (*buffer)->is_on_host;
  VEC_FOR_EACH(result, &module->results) {
    const plan_buffer *buffer = p->results.at[executable->n_results];
    Mexe__Tensor *tensor = executable->results[executable->n_results++] =
        describe_tensor(a, &module->mesh, result);
    tensor->is_on_host = buffer->is_on_host;
    tensor->is_aliased = buffer->space == PLAN_ARGUMENT;
    tensor->aliased_argument = tensor->is_aliased ? buffer->index : 0;
  }
}

Mexe__Executable *describe_plan(arena *a, const pipeline *p) {
  Mexe__Executable *executable = MESSAGE_NEW(a, Mexe__Executable, mexe__executable);
  executable->name = message_string(p->module->name);
  executable->target = describe_target(a, &p->target);
  executable->mesh = describe_mesh(a, &p->module->mesh);
  executable->arena_bytes = p->fit.plan->arena_bytes;
  executable->host_arena_bytes = p->fit.plan->host_arena_bytes;
  executable->report = explain_plan(a, p);
  describe_signature(a, p->fit.plan, executable);
  return executable;
}
