/* The run subcommand: compiles if need be, loads, reads the inputs, steps and writes the outputs.
 */
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

#include "cli/cli.h"

typedef struct {
  const request *request;
  meshc_client *client;
  meshc_executable *executable;
  size_t num_devices, num_argument_slots, num_result_slots;
  meshc_buffer **arguments, **results;
} session;

static meshc_error *load_image(session *s, const meshc_bytes *image) {
  meshc_client_config config = MESHC_CLIENT_CONFIG_INIT;
  config.num_cores = (int)s->request->threads;
  config.timeout_seconds = (double)s->request->timeout;
  const char *data = meshc_bytes_data(image);
  size_t size = meshc_bytes_size(image);
  cli_show_progress("loading");
  meshc_error *error = meshc_client_config_match(&config, data, size);
  if (!error) error = meshc_client_create(&config, &s->client);
  return error ? error : meshc_executable_load(s->client, data, size, &s->executable);
}

static void warn_of_compile_options(const request *r) {
  for (int i = FIRST_COMPILE_OPTION; i < NUM_OPTIONS; i++)
    if (r->values[i])
      fprintf(stderr, "meshc: %s is compiled already, so --%s has no effect\n", r->module,
              cli_options[i].name);
}

static meshc_error *load(session *s, const meshc_program *program) {
  if (meshc_program_is_executable(program)) {
    warn_of_compile_options(s->request);
    return load_image(s, meshc_program_bytes(program));
  }
  meshc_bytes *image;
  meshc_error *error = cli_build_executable(s->request, program, &image);
  if (!error) error = load_image(s, image);
  meshc_bytes_destroy(image);
  return error;
}

static meshc_buffer **new_slots(size_t count) {
  meshc_buffer **slots = calloc(count + 1, sizeof *slots);
  if (slots) return slots;
  perror("meshc");
  exit(EXIT_FAILED);
}

static void destroy_slots(meshc_buffer **slots, size_t count) {
  for (size_t i = 0; i < count; i++) meshc_buffer_destroy(slots[i]);
  free(slots);
}

static meshc_error *read_inputs(session *s) {
  s->num_devices = meshc_executable_num_devices(s->executable);
  s->num_argument_slots = s->num_devices * meshc_executable_num_arguments(s->executable);
  s->num_result_slots = s->num_devices * meshc_executable_num_results(s->executable);
  s->arguments = new_slots(s->num_argument_slots);
  s->results = new_slots(s->num_result_slots);
  cli_show_progress("reading the inputs");
  bool randomize = false;
  for (const char **input = s->request->inputs; *input; input++) {
    bool is_random = !strcmp(*input, "random");
    meshc_error *error =
        is_random ? NULL : meshc_arguments_load(s->executable, *input, s->arguments);
    if (error) return error;
    randomize |= is_random;
  }
  return randomize ? meshc_arguments_randomize(s->executable, s->request->seed, s->arguments)
                   : NULL;
}

/* They go to standard error when the tensors have standard output. */
static meshc_error *print_scalars(const session *s, uint64_t step) {
  const char *outputs = s->request->values[OPTION_OUTPUTS];
  FILE *stream = outputs && !strcmp(outputs, "-") ? stderr : stdout;
  bool printed = false;
  const meshc_tensor *result;
  for (int i = 0; (result = meshc_executable_result(s->executable, i)); i++) {
    if (meshc_tensor_rank(result)) continue;
    max_align_t element;
    char number[32];
    meshc_error *error = meshc_buffer_read(s->results[i * s->num_devices], 0, &element,
                                           meshc_tensor_shard_size(result));
    if (error) return error;
    meshc_tensor_format_element(result, &element, number, sizeof number);
    if (!printed) {
      cli_clear_progress();
      fprintf(stream, "step %" PRIu64 ":", step);
    }
    fprintf(stream, "  %s = %s", meshc_tensor_name(result), number);
    printed = true;
  }
  if (printed) fputc('\n', stream);
  fflush(stream);
  return NULL;
}

/* The other results keep their buffers, which the next step overwrites. */
static void feed_back(session *s) {
  for (size_t slot = 0; slot < s->num_result_slots; slot++) {
    const meshc_tensor *result =
        meshc_executable_result(s->executable, (int)(slot / s->num_devices));
    int argument = meshc_tensor_alias(result);
    if (argument < 0) continue;
    s->arguments[argument * s->num_devices + slot % s->num_devices] = s->results[slot];
    s->results[slot] = NULL;
  }
}

static double now(void) {
  struct timespec time;
  clock_gettime(CLOCK_MONOTONIC, &time);
  return (double)time.tv_sec + (double)time.tv_nsec * 1e-9;
}

static meshc_error *print_measurements(const session *s, double fastest_step) {
  uint64_t most = 0;
  for (size_t d = 0; d < s->num_devices; d++) {
    uint64_t reserve;
    meshc_error *error = meshc_client_measure_reserve(s->client, (int)d, &reserve);
    if (error) return error;
    if (reserve > most) most = reserve;
  }
  cli_clear_progress();
  fprintf(stderr, "fastest step: %.3f ms\n", fastest_step * 1e3);
  if (most) fprintf(stderr, "outside the plan: %" PRIu64 " bytes on the fullest device\n", most);
  return NULL;
}

static meshc_error *run_steps(session *s) {
  const request *r = s->request;
  double fastest = 0, last_shown = 0;
  for (uint64_t step = 1; step <= r->repeat; step++) {
    if (step > 1) feed_back(s);
    double started = now();
    if (started - last_shown > 0.1) {
      cli_show_progress("step %" PRIu64 " of %" PRIu64, step, r->repeat);
      last_shown = started;
    }
    meshc_error *error = meshc_executable_run(s->executable, s->arguments, s->results);
    double seconds = now() - started;
    if (step == 1 || seconds < fastest) fastest = seconds;
    if (!error) error = print_scalars(s, step);
    if (error) return error;
  }
  return r->values[OPTION_VERBOSE] ? print_measurements(s, fastest) : NULL;
}

meshc_error *cli_run(const request *r, const meshc_program *program) {
  session s = {r};
  meshc_error *error = load(&s, program);
  if (!error) error = read_inputs(&s);
  if (!error) error = run_steps(&s);
  if (!error && r->values[OPTION_OUTPUTS]) {
    cli_show_progress("writing the outputs");
    error = meshc_results_save(s.executable, s.results, r->values[OPTION_OUTPUTS]);
  }
  destroy_slots(s.arguments, s.num_argument_slots);
  destroy_slots(s.results, s.num_result_slots);
  meshc_executable_destroy(s.executable);
  meshc_client_destroy(s.client);
  return error;
}
