/* Custom calls, from the compiler to their handlers, and steps that a handler fails or holds up. */
#include <semaphore.h>

#include "base/clock.h"
#include "meshc/compiler.h"
#include "tests/runtime/fixture.h"

/* Each device scales its own half, and the halves are then summed. */
static const char scale_and_sum[] =
    "HloModule scale_and_sum, num_partitions=2\n"
    "add { a = f32[] parameter(0)  b = f32[] parameter(1)  ROOT c = f32[] add(a, b) }\n"
    "ENTRY main {\n"
    "  x = f32[4] parameter(0), sharding={devices=[2]<=[2]}\n"
    "  split = f32[4] custom-call(x), custom_call_target=\"Sharding\",\n"
    "    sharding={devices=[2]<=[2]}\n"
    "  half = f32[2] custom-call(split), custom_call_target=\"SPMDFullToShardShape\",\n"
    "    sharding={manual}\n"
    "  both = (f32[2], s32[]) custom-call(half), custom_call_target=\"scale\",\n"
    "    backend_config=\"\\000\\003\", metadata={source_file=\"model.py\" source_line=7}\n"
    "  scaled = f32[2] get-tuple-element(both), index=0\n"
    "  own = f32[2] custom-call(scaled), custom_call_target=\"Sharding\", sharding={manual}\n"
    "  y = f32[4] custom-call(own), custom_call_target=\"SPMDShardToFullShape\",\n"
    "    sharding={devices=[2]<=[2]}\n"
    "  zero = f32[] constant(0)\n"
    "  ROOT sum = f32[] reduce(y, zero), dimensions={0}, to_apply=add,\n"
    "    metadata={source_file=\"model.py\" source_line=8}\n"
    "}\n";

/* What device 1 does before it scales. */
typedef struct {
  bool fails;
  sem_t *gate;
  double delay;
} mischief;

static meshc_error *scale(void *context, const meshc_call *call) {
  const mischief *m = context;
  if (call->device == 1 && m->fails) return meshc_error_create(MESHC_INVALID_INPUT, "no, 100%s");
  if (call->device == 1 && m->gate) sem_wait(m->gate);
  if (call->device == 1) clock_sleep(m->delay);
  if (call->num_operands != 1 || call->num_results != 2 || call->config_size != 2 ||
      strcmp(meshc_tensor_type(call->tensors[2]), "s32") != 0)
    return meshc_error_create(MESHC_INTERNAL, "the call is not as it was written");
  const float *from = call->addresses[0], factor = ((const char *)call->config)[1];
  for (int64_t i = 0; i < meshc_tensor_dims(call->tensors[0])[0]; i++)
    ((float *)call->addresses[1])[i] = factor * from[i];
  return NULL;
}

/* The same through copies, after three that must be refused. */
static meshc_error *scale_a_copy(void *context, const meshc_call *call) {
  meshc_error **refusals = (meshc_error **)context + 3 * (ptrdiff_t)call->device;
  float half[2];
  refusals[0] = meshc_call_read(call, 3, half, sizeof half);
  TRY(meshc_call_read(call, 0, half, sizeof half));
  refusals[1] = meshc_call_write(call, 0, half, sizeof half);
  refusals[2] = meshc_call_read(call, 0, half, sizeof *half);
  for (int i = 0; i < 2; i++) half[i] *= (float)call->num_devices;
  return meshc_call_write(call, 1, half, sizeof half);
}

static double one_more(int64_t index) { return (double)index + 1; }

static fixture *load_scale_and_sum(void **state, meshc_handler_fn *handler, void *context,
                                   double timeout) {
  fixture *f = fixture_begin(state, 2);
  meshc_options *options;
  meshc_program *program;
  meshc_plan *plan;
  meshc_bytes *image;
  assert_ok(meshc_options_create(&options));
  assert_ok(meshc_options_set(options, "custom-call", "sca*"));
  assert_ok(meshc_program_create("test", scale_and_sum, strlen(scale_and_sum), &program));
  assert_ok(meshc_plan_create(program, options, &plan));
  assert_null(meshc_plan_warning(plan, 0));
  assert_ok(meshc_plan_compile(plan, &image));
  f->config.num_devices = 2;
  f->config.timeout_seconds = timeout;
  assert_ok(meshc_client_create(&f->config, &f->client));
  assert_ok(meshc_client_register_handler(f->client, "scale", handler, context));
  assert_ok(meshc_executable_load(f->client, meshc_bytes_data(image), meshc_bytes_size(image),
                                  &f->executable));
  meshc_bytes_destroy(image);
  meshc_plan_destroy(plan);
  meshc_program_destroy(program);
  meshc_options_destroy(options);
  fixture_write(f, 0, one_more);
  return f;
}

static void a_handlers_error_spoils_the_results_but_not_the_client(void **state) {
  mischief m = {.fails = true};
  fixture *f = load_scale_and_sum(state, scale, &m, 0);
  assert_error(fixture_run(f), MESHC_INVALID_INPUT,
               "no, 100%s\n  in the custom-call from model.py:7");
  float sum;
  assert_error(meshc_buffer_read(f->results[0], 0, &sum, sizeof sum), MESHC_INVALID_INPUT,
               "has failed");
  m.fails = false;
  assert_ok(fixture_run(f));
  assert_true(fixture_read(f, 0)[0] == 30);
}

static void a_handler_copies_its_own_tensors_only(void **state) {
  meshc_error *refusals[2][3];
  fixture *f = load_scale_and_sum(state, scale_a_copy, (void *)refusals, 0);
  assert_ok(fixture_run(f));
  assert_true(fixture_read(f, 0)[0] == 20);
  for (int d = 0; d < 2; d++) {
    assert_error(refusals[d][0], MESHC_INVALID_OPTION, "no tensor 3 to read");
    assert_error(refusals[d][1], MESHC_INVALID_OPTION, "no tensor 0 to write");
    assert_error(refusals[d][2], MESHC_INVALID_OPTION, "has 8 bytes, not 4");
  }
}

static void a_launch_returns_while_its_step_goes_on(void **state) {
  sem_t gate;
  sem_init(&gate, false, 0);
  fixture *f = load_scale_and_sum(state, scale, &(mischief){.gate = &gate}, 0);
  meshc_event *done;
  assert_ok(meshc_executable_launch(f->executable, f->arguments, f->results, NULL, &done));
  assert_error(meshc_event_wait(done, 0.01), MESHC_NOT_READY, "after 0.01 s");
  assert_false(meshc_event_is_ready(done));
  sem_post(&gate);
  assert_true(fixture_read(f, 0)[0] == 30);
  assert_true(meshc_event_is_ready(done));
  meshc_event_destroy(done);
}

static void a_late_device_is_named_and_ends_the_client(void **state) {
  fixture *f = load_scale_and_sum(state, scale, &(mischief){.delay = 1}, 0.01);
  assert_error(fixture_run(f), MESHC_DEVICE_FAILURE,
               "device 1 has not come to a collective after 0.01 s\n"
               "  in the all-reduce from model.py:8");
  assert_error(fixture_run(f), MESHC_DEVICE_FAILURE, "make a new client");
}

int main(void) {
  const struct CMUnitTest tests[] = {
      FIXTURE_TEST(a_handlers_error_spoils_the_results_but_not_the_client),
      FIXTURE_TEST(a_handler_copies_its_own_tensors_only),
      FIXTURE_TEST(a_launch_returns_while_its_step_goes_on),
      FIXTURE_TEST(a_late_device_is_named_and_ends_the_client),
  };
  return cmocka_run_group_tests(tests, NULL, NULL);
}
