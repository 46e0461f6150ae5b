/* The meshc command. It uses only the public C API. */
#pragma once

#include <stdbool.h>
#include <stdint.h>
#include <stdio.h>

#include "meshc/compiler.h"
#include "meshc/runtime.h"

enum { EXIT_DONE = 0, EXIT_FAILED = 1, EXIT_USAGE = 2, EXIT_DOES_NOT_FIT = 3 };

/* Bits, so that an option can name the subcommands that take it. */
enum { COMPILE = 1, RUN = 2, REPORT = 4, PARTITION = 8, OPT = 16, ALL_COMMANDS = 31 };

typedef enum {
#define OPTION(id, ...) OPTION_##id,
#include "cli/options.def"
#undef OPTION
  NUM_OPTIONS
} option_id;

typedef struct {
  const char *name;
  char letter;
  const char *value_name; /* NULL if it takes no value, and in brackets if it may. */
  int commands, required_by;
  const char *help;
} option_spec;

extern const option_spec cli_options[NUM_OPTIONS];

/* The options from here on go to the compiler under their own names. */
#define FIRST_COMPILE_OPTION OPTION_TARGET

typedef struct {
  const char *name, *value;
} compile_setting;

typedef struct request request;

typedef struct {
  int bit;
  const char *name, *operands, *summary, *details;
  meshc_error *(*perform)(const request *r, const meshc_program *program);
} command_spec;

extern const command_spec cli_commands[]; /* Ends with a row of zeros. */

struct request {
  const command_spec *command;
  const char *module;
  const char *values[NUM_OPTIONS]; /* The last given: NULL if none was, and "" for a flag. */
  const char **inputs;             /* Every --inputs, then NULL. */
  compile_setting *settings;       /* Every compile option, in order, then one without a name. */
  uint64_t repeat, seed, threads, timeout;
  meshc_options *compile_options;
};

/* `argv[0]` is the subcommand's name. Returns false after saying what is wrong. */
bool cli_parse_arguments(request *r, int argc, char **argv);
bool cli_usage_error(const command_spec *command, const char *format, ...)
    __attribute__((format(printf, 2, 3)));

void cli_print_overview(FILE *stream);
void cli_print_help(const command_spec *command);

/* One line on standard error that each call replaces, if that is a terminal. */
void cli_show_progress(const char *format, ...) __attribute__((format(printf, 1, 2)));
void cli_clear_progress(void);

/* The contents of a .mexe file, which the caller destroys. */
meshc_error *cli_build_executable(const request *r, const meshc_program *program,
                                  meshc_bytes **out);

meshc_error *cli_compile(const request *r, const meshc_program *program);
meshc_error *cli_run(const request *r, const meshc_program *program);
meshc_error *cli_report(const request *r, const meshc_program *program);
meshc_error *cli_partition(const request *r, const meshc_program *program);
meshc_error *cli_opt(const request *r, const meshc_program *program);
