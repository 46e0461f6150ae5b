/* Parses a subcommand's arguments, by the table in options.def. */
#include <ctype.h>
#include <errno.h>
#include <getopt.h>
#include <inttypes.h>
#include <limits.h>
#include <stdarg.h>
#include <stdlib.h>
#include <string.h>

#include "cli/cli.h"

enum { OPERAND = 1, FIRST_LONG_CODE = 256, MAX_THREADS = 4096 }; /* The codes are getopt's. */

const option_spec cli_options[NUM_OPTIONS] = {
#define OPTION(id, ...) {__VA_ARGS__},
#include "cli/options.def"
#undef OPTION
};

bool cli_usage_error(const command_spec *command, const char *format, ...) {
  va_list arguments;
  va_start(arguments, format);
  fputs("meshc: ", stderr);
  vfprintf(stderr, format, arguments);
  va_end(arguments);
  bool is_subcommand = command && command->bit != STANDALONE;
  fprintf(stderr, "\nSee '%s%s --help'.\n", is_subcommand ? "meshc " : "",
          command ? command->name : "meshc");
  return false;
}

static int code_of(int option) {
  return cli_options[option].letter ? cli_options[option].letter : FIRST_LONG_CODE + option;
}

typedef struct {
  struct option names[NUM_OPTIONS + 1];
  char letters[2 * NUM_OPTIONS + 3];
} getopt_tables;

static getopt_tables tables_for(const command_spec *command) {
  getopt_tables tables = {.letters = "-:"}; /* Operands come in order, and errors are ours. */
  struct option *name = tables.names;
  char *letter = strchr(tables.letters, '\0');
  for (int i = 0; i < NUM_OPTIONS; i++) {
    const option_spec *spec = &cli_options[i];
    if (!(spec->commands & command->bit)) continue;
    int argument = !spec->value_name          ? no_argument
                   : *spec->value_name == '[' ? optional_argument
                                              : required_argument;
    *name++ = (struct option){spec->name, argument, NULL, code_of(i)};
    if (spec->letter) *letter++ = spec->letter;
    if (spec->letter && spec->value_name) *letter++ = ':';
  }
  return tables;
}

static bool take_operand(request *r, const char *operand) {
  if (r->command->bit == STANDALONE)
    return cli_usage_error(r->command, "'%s' is not an option", operand);
  if (r->module)
    return cli_usage_error(r->command, "%s takes one module, but got '%s' and '%s'",
                           r->command->name, r->module, operand);
  r->module = operand;
  return true;
}

static bool read_words(request *r, int argc, char **argv) {
  getopt_tables tables = tables_for(r->command);
  const char **next_input = r->inputs;
  compile_setting *next_setting = r->settings;
  for (int code; (code = getopt_long(argc, argv, tables.letters, tables.names, NULL)) != -1;) {
    if (code == ':') return cli_usage_error(r->command, "%s needs a value", argv[optind - 1]);
    if (code == '?' && optopt && optopt < FIRST_LONG_CODE && !strchr(tables.letters, optopt))
      return cli_usage_error(r->command, "%s has no option -%c", r->command->name, optopt);
    if (code == '?')
      return cli_usage_error(r->command, "%s has no option %s", r->command->name, argv[optind - 1]);
    if (code == OPERAND && !take_operand(r, optarg)) return false;
    if (code == code_of(OPTION_INPUTS)) *next_input++ = optarg;
    for (int i = 0; i < NUM_OPTIONS; i++) {
      if (code != code_of(i)) continue;
      r->values[i] = optarg ? optarg : "";
      if (i >= FIRST_COMPILE_OPTION)
        *next_setting++ = (compile_setting){cli_options[i].name, optarg ? optarg : "always"};
    }
  }
  *next_setting = (compile_setting){0};
  *next_input = NULL;
  while (optind < argc)
    if (!take_operand(r, argv[optind++])) return false;
  return true;
}

/* An option that was not given leaves `*out` as it is. */
static bool read_number(const request *r, option_id option, uint64_t least, uint64_t most,
                        uint64_t *out) {
  const char *text = r->values[option];
  if (!text) return true;
  char *end;
  errno = 0;
  *out = strtoull(text, &end, 10);
  if (isdigit((unsigned char)*text) && !*end && !errno && *out >= least && *out <= most)
    return true;
  return cli_usage_error(r->command,
                         "--%s takes a whole number from %" PRIu64 " to %" PRIu64 ", not '%s'",
                         cli_options[option].name, least, most, text);
}

static bool check_values(request *r) {
  const char *format = r->values[OPTION_FORMAT];
  if (format && strcmp(format, "text") != 0 && strcmp(format, "json") != 0 &&
      strcmp(format, "html") != 0)
    return cli_usage_error(r->command, "--format is text, json or html, not '%s'", format);
  int from_stdin = cli_is_dash(r->module) + cli_is_dash(r->values[OPTION_AGAINST]) +
                   cli_is_dash(r->values[OPTION_SHARDINGS_FROM]);
  for (const char **input = r->inputs; *input; input++) from_stdin += cli_is_dash(*input);
  const char *outputs = r->values[OPTION_OUTPUTS], *profile = r->values[OPTION_PROFILE];
  if (outputs && profile && !strcmp(outputs, profile))
    return cli_usage_error(r->command, "only one output can be %s",
                           cli_is_dash(outputs) ? "standard output" : outputs);
  if (from_stdin > 1) return cli_usage_error(r->command, "only one input can be standard input");
  r->repeat = 1;
  return read_number(r, OPTION_REPEAT, 1, INT_MAX, &r->repeat) &&
         read_number(r, OPTION_SEED, 0, UINT64_MAX, &r->seed) &&
         read_number(r, OPTION_THREADS, 1, MAX_THREADS, &r->threads) &&
         read_number(r, OPTION_TIMEOUT, 1, INT_MAX, &r->timeout);
}

bool cli_parse_arguments(request *r, int argc, char **argv) {
  if (!read_words(r, argc, argv)) return false;
  if (r->values[OPTION_HELP]) return true;
  const command_spec *command = r->command;
  if (!r->module && command->bit != STANDALONE)
    return cli_usage_error(command, "%s needs a module", command->name);
  for (int i = 0; i < NUM_OPTIONS; i++)
    if (cli_options[i].required_by & command->bit && !r->values[i])
      return cli_usage_error(command, "%s needs --%s %s", command->name, cli_options[i].name,
                             cli_options[i].value_name);
  return check_values(r);
}
