/* The help texts, made from the tables of subcommands and options. */
#include "cli/cli.h"

enum { HELP_COLUMN = 28 };

static const char module_help[] =
    "A MODULE is StableHLO bytecode, a serialized jax.export, HLO text, an HloModuleProto or an\n"
    "HloProto; - is standard input.\n";

void cli_print_overview(FILE *stream, const command_spec *commands) {
  fputs(
      "meshc compiles one tensor program for a mesh of devices, and says what memory it needs.\n\n"
      "Usage: meshc SUBCOMMAND MODULE [OPTION...]\n\n",
      stream);
  for (const command_spec *command = commands; command->name; command++)
    fprintf(stream, "  %-11s%s\n", command->name, command->summary);
  fprintf(stream,
          "\n%sExit status: 0 done, 1 bad input or a failure, 2 bad usage, 3 does not fit.\n"
          "See 'meshc SUBCOMMAND --help' for the options, and 'meshc --version'.\n",
          module_help);
}

static void print_option(const option_spec *option) {
  int column = option->letter ? printf("  -%c, ", option->letter) : printf("      ");
  const char *value = option->value_name ? option->value_name : "";
  column += printf("--%s%s%s", option->name, *value == '[' ? "" : " ", value);
  printf("%*s", HELP_COLUMN - column, "");
  for (const char *c = option->help; *c; c++) printf("%c%*s", *c, *c == '\n' ? HELP_COLUMN : 0, "");
  putchar('\n');
}

void cli_print_help(const command_spec *command) {
  bool is_meshc = command->bit != STANDALONE;
  const char *program = is_meshc ? "meshc " : "";
  printf("%s%s: %s\n\nUsage: %s%s %s [OPTION...]\n\n%s\n%s\nOptions:\n", program, command->name,
         command->summary, program, command->name, command->operands, command->details,
         is_meshc ? module_help : "");
  for (int i = 0; i < NUM_OPTIONS; i++) {
    if (i == FIRST_COMPILE_OPTION && is_meshc) puts("\nCompile options:");
    if (cli_options[i].commands & command->bit) print_option(&cli_options[i]);
  }
}
