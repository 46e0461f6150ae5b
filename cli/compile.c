/* The subcommands, as far as they need the compiler. */
#include "cli/cli.h"

/* Unless there is an `error` already, writes `bytes` where -o says. Destroys them either way. */
static meshc_error *deliver(const request *r, meshc_error *error, meshc_bytes *bytes) {
  const char *path = r->values[OPTION_OUTPUT];
  cli_clear_progress();
  if (!error)
    error = r->values[OPTION_STANDALONE] ? cli_save_standalone(bytes, path)
                                         : meshc_bytes_save(bytes, path ? path : "-");
  meshc_bytes_destroy(bytes);
  return error;
}

static meshc_error *make_plan(const request *r, const meshc_program *program, meshc_plan **plan) {
  meshc_error *error = meshc_plan_create(program, r->compile_options, plan);
  cli_clear_progress();
  for (size_t i = 0; !error && cli_speaks(r) && meshc_plan_warning(*plan, i); i++)
    fprintf(stderr, "meshc: warning: %s\n", meshc_plan_warning(*plan, i));
  return error;
}

static meshc_error *build_executable(const request *r, const meshc_program *program,
                                     meshc_bytes **out) {
  *out = NULL;
  meshc_plan *plan;
  meshc_error *error = make_plan(r, program, &plan);
  if (!error) error = meshc_plan_compile(plan, out);
  meshc_plan_destroy(plan);
  return error;
}

meshc_error *cli_compile(const request *r, const meshc_program *program) {
  meshc_bytes *executable;
  meshc_error *error = build_executable(r, program, &executable);
  return deliver(r, error, executable);
}

static meshc_error *run_bytes(const request *r, const meshc_bytes *image) {
  return cli_run_image(r, meshc_bytes_data(image), meshc_bytes_size(image));
}

meshc_error *cli_run(const request *r, const meshc_program *program) {
  if (meshc_program_is_executable(program)) {
    for (int i = FIRST_COMPILE_OPTION; i < NUM_OPTIONS; i++)
      if (r->values[i] && cli_speaks(r))
        fprintf(stderr, "meshc: %s is compiled already, so --%s has no effect\n", r->module,
                cli_options[i].name);
    return run_bytes(r, meshc_program_bytes(program));
  }
  meshc_bytes *image;
  meshc_error *error = build_executable(r, program, &image);
  if (!error) error = run_bytes(r, image);
  meshc_bytes_destroy(image);
  return error;
}

/* Not the what-if options, so that the comparison shows their effect. Nor may it replace dumps. */
static bool applies_to_baseline(const compile_setting *setting) {
  static const option_id skipped[] = {OPTION_MESH,   OPTION_AUTO_SHARD,     OPTION_SHARD,
                                      OPTION_DONATE, OPTION_SHARDINGS_FROM, OPTION_DUMP};
  for (size_t i = 0; i < sizeof skipped / sizeof *skipped; i++)
    if (setting->name == cli_options[skipped[i]].name) return false;
  return true;
}

static meshc_error *plan_other(const request *r, meshc_plan **plan) {
  meshc_options *options;
  meshc_program *program = NULL;
  meshc_error *error = meshc_options_create(&options);
  for (const compile_setting *setting = r->settings; !error && setting->name; setting++)
    if (applies_to_baseline(setting))
      error = meshc_options_set(options, setting->name, setting->value);
  if (!error) error = meshc_options_set(options, "advise", "never");
  if (!error) error = meshc_program_read_file(r->values[OPTION_AGAINST], &program);
  if (!error) error = meshc_plan_create(program, options, plan);
  meshc_program_destroy(program);
  meshc_options_destroy(options);
  return error;
}

/* A plan that does not fit is shown all the same, since it says what is in the way. */
static meshc_error *show_plan(const request *r, const meshc_program *program, const char *format) {
  meshc_plan *plan = NULL, *other = NULL;
  meshc_bytes *text = NULL;
  meshc_error *error = r->values[OPTION_AGAINST] ? plan_other(r, &other) : NULL;
  if (!error) error = make_plan(r, program, &plan);
  if (!error)
    error = !format ? meshc_plan_partitioned_hlo(plan, &text)
            : other ? meshc_plan_compare(plan, other, format, &text)
                    : meshc_plan_report(plan, format, &text);
  error = deliver(r, error, text);
  if (!error) error = meshc_plan_check_fit(plan);
  meshc_plan_destroy(plan);
  meshc_plan_destroy(other);
  return error;
}

meshc_error *cli_report(const request *r, const meshc_program *program) {
  return show_plan(r, program, r->values[OPTION_FORMAT] ? r->values[OPTION_FORMAT] : "text");
}

meshc_error *cli_partition(const request *r, const meshc_program *program) {
  return show_plan(r, program, NULL);
}

meshc_error *cli_opt(const request *r, const meshc_program *program) {
  meshc_bytes *text;
  meshc_error *error =
      meshc_program_run_passes(program, r->compile_options, r->values[OPTION_PASSES], &text);
  return deliver(r, error, text);
}
