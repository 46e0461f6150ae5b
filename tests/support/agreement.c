/* Compiles, runs and evaluates one module. */
#include "tests/support/agreement.h"

#include "hlo/read.h"
#include "meshc/compiler.h"
#include "meshc/runtime.h"
#include "tests/support/inputs.h"
#include "tests/support/judge.h"
#include "tests/support/poison.h"
#include "tests/support/unmap.h"

typedef struct {
  arena arena, scratch;
  meshc_options *options;
  meshc_program *program;
  meshc_plan *plan;
  meshc_bytes *image;
  meshc_client *client;
  meshc_executable *executable;
  meshc_buffer **buffers; /* The arguments', then the results'. */
  size_t num_buffers;
} trial;

static meshc_error *compile(trial *t, const agreement_case *c) {
  TRY(meshc_options_create(&t->options));
  TRY(meshc_options_set(t->options, "target", c->target));
  if (c->dump_directory) TRY(meshc_options_set(t->options, "dump", c->dump_directory));
  TRY(meshc_program_create(c->name, c->text, strlen(c->text), &t->program));
  TRY(meshc_plan_create(t->program, t->options, &t->plan));
  return meshc_plan_compile(t->plan, &t->image);
}

static meshc_error *load(trial *t) {
  text image = {&t->arena};
  TRY(poison_dead_buffers(meshc_bytes_data(t->image), meshc_bytes_size(t->image), &image));
  meshc_client_config config = MESHC_CLIENT_CONFIG_INIT;
  TRY(meshc_client_config_match(&config, image.chars, image.length));
  TRY(meshc_client_create(&config, &t->client));
  return meshc_executable_load(t->client, image.chars, image.length, &t->executable);
}

/* Overwrites the data of `results`. */
static meshc_error *run(trial *t, const value_list *arguments, value_list *results) {
  size_t devices = meshc_executable_num_devices(t->executable);
  if (meshc_executable_num_arguments(t->executable) != arguments->count ||
      meshc_executable_num_results(t->executable) != results->count)
    return error_new(MESHC_INTERNAL, "the executable's signature is not the module's");
  t->num_buffers = (arguments->count + results->count) * devices;
  t->buffers = ARENA_ARRAY(&t->arena, meshc_buffer *, t->num_buffers);
  meshc_buffer **result_buffers = t->buffers + arguments->count * devices;
  for (int i = 0; i < arguments->count; i++) {
    const meshc_tensor *tensor = meshc_executable_argument(t->executable, i);
    TRY(meshc_tensor_write(tensor, arguments->at[i].data, hlo_shape_bytes(arguments->at[i].shape),
                           t->buffers + i * devices));
    TRY(poison_padding(&t->arena, tensor, t->buffers + i * devices, (int)devices));
  }
  TRY(meshc_executable_run(t->executable, t->buffers, result_buffers));
  for (int i = 0; i < results->count; i++) {
    size_t size = hlo_shape_bytes(results->at[i].shape);
    void *data = arena_alloc(&t->arena, size, 1);
    results->at[i].data = data;
    TRY(meshc_tensor_read(meshc_executable_result(t->executable, i), result_buffers + i * devices,
                          data, size));
  }
  return NULL;
}

static void add_leaves(arena *a, value_list *leaves, hlo_value value) {
  if (!hlo_is_tuple(value.shape)) VEC_PUSH(a, leaves, value);
  for (int i = 0; i < value.shape->num_elements; i++) add_leaves(a, leaves, value.elements[i]);
}

static meshc_error *check(trial *t, const agreement_case *c) {
  arena *a = &t->arena;
  hlo_module *module;
  TRY(hlo_read(a, &t->scratch, &(hlo_input){c->name, c->text, strlen(c->text)}, &module));
  TRY(compile(t, c));
  TRY(load(t));

  unmap_entry(module);
  const hlo_value *inputs = inputs_make(a, module->entry, c->seed);
  value_list arguments = {0}, expected = {0};
  for (int i = 0; i < module->entry->parameters.count; i++) add_leaves(a, &arguments, inputs[i]);
  add_leaves(a, &expected, hlo_evaluate(a, module->entry, inputs));
  value_list actual = expected;
  actual.at = ARENA_COPY(a, hlo_value, expected.at, expected.count);
  TRY(run(t, &arguments, &actual));
  return judge_results(a, module, c->is_exact, &actual, &expected);
}

meshc_error *agreement_check(const agreement_case *c) {
  trial t = {0};
  meshc_error *error = check(&t, c);
  for (size_t i = 0; i < t.num_buffers; i++) meshc_buffer_destroy(t.buffers[i]);
  meshc_executable_destroy(t.executable);
  meshc_client_destroy(t.client);
  meshc_bytes_destroy(t.image);
  meshc_plan_destroy(t.plan);
  meshc_program_destroy(t.program);
  meshc_options_destroy(t.options);
  arena_release(&t.scratch);
  arena_release(&t.arena);
  return error ? error_add_context(error, "in %s, for %s", c->name, c->target) : NULL;
}

bool agreement_lacks_hardware(const meshc_error *error) {
  const char *message = meshc_error_message(error);
  return strstr(message, "GPUs are needed") || strstr(message, "which this CPU lacks");
}
