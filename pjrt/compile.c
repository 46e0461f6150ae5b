/* From PJRT's code and options to a program. */
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>

#include "pjrt/plugin.h"

typedef struct {
  Pjrt__CompileOptions *given;
  meshc_options *options;
  meshc_program *module;
  meshc_plan *plan;
  meshc_bytes *image, *per_device, *report;
} compilation;

typedef struct {
  char chars[64];
} short_text;

/* "meshc_hbm_limit" and "hbm_limit" are both "hbm-limit". Empty for one of XLA's own. */
static short_text option_name(const char *key) {
  static const char prefix[] = "meshc_";
  short_text name = {""};
  if (!strncmp(key, "xla_", strlen("xla_"))) return name;
  if (!strncmp(key, prefix, strlen(prefix))) key += strlen(prefix);
  (void)snprintf(name.chars, sizeof name, "%s", *key ? key : prefix);
  for (char *c = name.chars; (c = strchr(c, '_'));) *c = '-';
  return name;
}

/* Semicolons part the values of a repeatable option. */
static meshc_error *set_each(meshc_options *options, const char *name, const char *values) {
  char *copy = strdup(values), *rest = copy;
  meshc_error *error = copy ? NULL : error_out_of_memory();
  while (!error && rest) error = meshc_options_set(options, name, strsep(&rest, ";"));
  free(copy);
  return error;
}

static bool is_on(const Pjrt__CompileOptions__Value *value) {
  return value->kind_case == PJRT__COMPILE_OPTIONS__VALUE__KIND_TEXT
             ? !strcasecmp(value->text, "always")
             : value->kind_case == PJRT__COMPILE_OPTIONS__VALUE__KIND_FLAG && value->flag;
}

static meshc_error *set_override(meshc_options *options,
                                 const Pjrt__CompileOptions__Override *given) {
  short_text name = option_name(given->name), number;
  const Pjrt__CompileOptions__Value *value = given->value;
  if (!*name.chars || !value) return NULL;
  /* The caller holds an argument that it annotates as it has said, even if that is replicated. */
  if (!strcmp(name.chars, "auto-shard") && is_on(value))
    return meshc_options_set(options, name.chars, "unannotated");
  switch (value->kind_case) {
    case PJRT__COMPILE_OPTIONS__VALUE__KIND_TEXT: return set_each(options, name.chars, value->text);
    case PJRT__COMPILE_OPTIONS__VALUE__KIND_FLAG:
      return meshc_options_set(options, name.chars, value->flag ? "always" : "never");
    case PJRT__COMPILE_OPTIONS__VALUE__KIND_INTEGER:
      (void)snprintf(number.chars, sizeof number, "%" PRId64, value->integer);
      break;
    default: (void)snprintf(number.chars, sizeof number, "%.0f", value->real);
  }
  return meshc_options_set(options, name.chars, number.chars);
}

bool pjrt_has_own_limit(const pjrt_program *program) {
  for (size_t i = 0; i < program->options->n_overrides; i++)
    if (!strcmp(option_name(program->options->overrides[i]->name).chars, "hbm-limit")) return true;
  return false;
}

static meshc_error *set_options(compilation *c, const char *target, int64_t limit) {
  TRY(meshc_options_create(&c->options));
  TRY(meshc_options_set(c->options, "target", target));
  TRY(meshc_options_set(c->options, "custom-call", PJRT_CALLBACK_TARGET));
  TRY(meshc_options_set(c->options, "boundary", "even"));
  TRY(meshc_options_set(c->options, "shard-contents", "as-annotated"));
  TRY(meshc_options_set(c->options, "advise", "never")); /* Cures come as a command line's flags. */
  short_text bytes;
  (void)snprintf(bytes.chars, sizeof bytes, "%" PRId64, limit);
  if (limit != PJRT_DEFAULT_LIMIT)
    TRY(meshc_options_set(c->options, "hbm-limit", limit == PJRT_NO_LIMIT ? "none" : bytes.chars));
  for (size_t i = 0; i < c->given->n_overrides; i++)
    TRY_WITH(set_override(c->options, c->given->overrides[i]), "in the compiler option %s",
             c->given->overrides[i]->name);
  return NULL;
}

static ProtobufCBinaryData data_of(const meshc_bytes *bytes) {
  return (ProtobufCBinaryData){meshc_bytes_size(bytes), (uint8_t *)meshc_bytes_data(bytes)};
}

static meshc_error *compile(compilation *c, const Pjrt__Program *source, const char *target,
                            int64_t limit, pjrt_program **out) {
  c->given = pjrt__compile_options__unpack(NULL, source->options.len, source->options.data);
  if (!c->given) return error_new(MESHC_INVALID_OPTION, "the compile options are malformed");
  TRY(set_options(c, target, limit));
  TRY(meshc_program_create("module", source->code.data, source->code.len, &c->module));
  TRY(meshc_plan_create(c->module, c->options, &c->plan));
  meshc_error *error = meshc_plan_check_fit(c->plan);
  if (error) {
    meshc_error_free(meshc_plan_report(c->plan, "text", &c->report));
    return c->report ? error_add_context(error, "\n%s", meshc_bytes_data(c->report)) : error;
  }
  TRY(meshc_plan_compile(c->plan, &c->image));
  TRY(meshc_plan_partitioned_proto(c->plan, &c->per_device));
  Pjrt__Program whole = *source;
  whole.image = data_of(c->image);
  whole.module = data_of(c->per_device);
  return pjrt_program_new(&whole, out);
}

meshc_error *pjrt_compile_program(const Pjrt__Program *source, const char *target, int64_t limit,
                                  pjrt_program **out) {
  compilation c = {0};
  *out = NULL;
  meshc_error *error = compile(&c, source, target, limit, out);
  meshc_bytes_destroy(c.report);
  meshc_bytes_destroy(c.per_device);
  meshc_bytes_destroy(c.image);
  meshc_plan_destroy(c.plan);
  meshc_program_destroy(c.module);
  meshc_options_destroy(c.options);
  pjrt__compile_options__free_unpacked(c.given, NULL);
  return error;
}

meshc_error *pjrt_compile_request(const pjrt_compile *args, int64_t limit, pjrt_program **out) {
  Pjrt__Program source = PJRT__PROGRAM__INIT;
  source.code = (ProtobufCBinaryData){args->code->code_size, (uint8_t *)args->code->code};
  source.options = (ProtobufCBinaryData){args->options_size, (uint8_t *)args->options};
  return pjrt_compile_program(&source, ((const pjrt_topology *)args->compiler)->target, limit, out);
}

meshc_error *pjrt_topology_compile(pjrt_compile *args) {
  return pjrt_compile_request(args, PJRT_DEFAULT_LIMIT, (pjrt_program **)&args->executable);
}
