/* Picks the subcommand, reads its input, and turns any error into a message and an exit status. */
#include <stdlib.h>
#include <string.h>

#include "cli/cli.h"

const command_spec cli_commands[] = {
    {COMPILE, "compile", "MODULE -o FILE", "compile a module to an executable (.mexe)",
     "It needs no GPU, driver or CUDA toolkit. A plan that is over the memory limit is refused.",
     cli_compile},
    {RUN, "run", "MODULE|FILE --inputs FILE|random", "run a module or an executable",
     "Arguments are named arg0, arg1... and results out0, out1... An input may instead carry its\n"
     "parameter's own name, or that of the result that aliases it, so one run's outputs resume\n"
     "the next. Scalar results, such as a loss, are printed after each step.",
     cli_run},
    {REPORT, "report", "MODULE|FILE", "say how much memory each device needs, and for what",
     "It generates no code and needs no device. A plan that is over the memory limit is still\n"
     "reported, with exit status 3 and the cures that were tried. FILE is an executable, or a\n"
     "report saved as JSON.",
     cli_report},
    {PARTITION, "partition", "MODULE", "print the program that each device runs, as HLO text",
     "Shapes are those of one device's shards, and all communication is explicit.", cli_partition},
    {OPT, "opt", "MODULE --passes=A,B,C", "run chosen passes, and print the result as HLO text",
     "An unknown pass name gets a list of the known ones.", cli_opt},
    {0},
};

static int exit_status(meshc_error *error) {
  cli_clear_progress();
  if (!error) {
    if (fflush(stdout) == 0 && !ferror(stdout)) return EXIT_DONE;
    perror("meshc: cannot write to standard output");
    return EXIT_FAILED;
  }
  meshc_code code = meshc_error_code(error);
  fprintf(stderr, "meshc: %s\n", meshc_error_message(error));
  meshc_error_free(error);
  return code == MESHC_DOES_NOT_FIT     ? EXIT_DOES_NOT_FIT
         : code == MESHC_INVALID_OPTION ? EXIT_USAGE
                                        : EXIT_FAILED;
}

static void show_stage(void *context, const char *stage) {
  (void)context;
  cli_show_progress("%s", stage);
}

static meshc_error *perform(request *r) {
  meshc_error *error = meshc_options_create(&r->compile_options);
  for (const compile_setting *setting = r->settings; !error && setting->name; setting++)
    error = meshc_options_set(r->compile_options, setting->name, setting->value);
  meshc_program *program = NULL;
  if (!error) error = meshc_program_read_file(r->module, &program);
  if (!error) {
    meshc_options_set_progress(r->compile_options, show_stage, NULL);
    error = r->command->perform(r, program);
  }
  meshc_program_destroy(program);
  meshc_options_destroy(r->compile_options);
  return error;
}

static int run_subcommand(const command_spec *command, int argc, char **argv) {
  const char *inputs[argc];
  compile_setting settings[argc];
  request r = {.command = command, .inputs = inputs, .settings = settings};
  if (!cli_parse_arguments(&r, argc, argv)) return EXIT_USAGE;
  if (!r.values[OPTION_HELP]) return exit_status(perform(&r));
  cli_print_help(command);
  return exit_status(NULL);
}

int main(int argc, char **argv) {
  if (argc < 2) {
    cli_print_overview(stderr);
    return EXIT_USAGE;
  }
  const char *name = argv[1];
  for (const command_spec *command = cli_commands; command->name; command++)
    if (!strcmp(name, command->name)) return run_subcommand(command, argc - 1, argv + 1);
  if (!strcmp(name, "--version")) {
    printf("meshc %s\n", meshc_version());
  } else if (!strcmp(name, "--help") || !strcmp(name, "-h") || !strcmp(name, "help")) {
    cli_print_overview(stdout);
  } else {
    cli_usage_error(NULL, "there is no subcommand '%s'", name);
    return EXIT_USAGE;
  }
  return exit_status(NULL);
}
