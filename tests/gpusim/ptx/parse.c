/* Parses a PTX module's directives: variables, kernel headers, registers, scopes and labels.
 * Device functions and calls are refused, since meshc inlines everything. */
#include <stdlib.h>
#include <string.h>

#include "tests/gpusim/ptx/parser.h"

enum { MAX_PARAM_BYTES = 4096 };

static const ptx_type *accept_type(ptx_parser *p) {
  char name[8] = "";
  if (*p->token.start != '.' || p->token.length > (int)sizeof name) return NULL;
  memcpy(name, p->token.start + 1, p->token.length - 1);
  const ptx_type *type = ptx_find_type(name);
  if (type) ptx_next(p);
  return type;
}

static ptx_token parse_name(ptx_parser *p) {
  ptx_token name = ptx_next(p);
  if (!name.length || memchr(name.start, '.', name.length))
    ptx_reject(p, "'%.*s' is not a valid name", name.length, name.start);
  return name;
}

/* What follows the state space in a declaration, up to any initializer. */
static ptx_symbol parse_variable(ptx_parser *p, const ptx_type **type) {
  ptx_symbol variable = {.kind = PTX_VARIABLE};
  if (ptx_accept(p, ".align")) variable.align = ptx_number(p);
  if (!(*type = accept_type(p)) || (*type)->kind == PTX_PRED) ptx_reject(p, "expected a type");
  if (ptx_accept(p, ".ptr")) {
    ptx_accept(p, ".global");
    if (ptx_accept(p, ".align")) ptx_number(p);
  }
  variable.name = parse_name(p);
  variable.size = ptx_type_bytes(*type);
  if (!variable.align) variable.align = variable.size;
  if (ptx_accept(p, "[")) {
    variable.size *= ptx_at_number(p) ? ptx_number(p) : 0;
    ptx_expect(p, "]");
  }
  return variable;
}

uint32_t ptx_place(uint32_t *space_bytes, const ptx_symbol *variable) {
  uint32_t offset = (*space_bytes + variable->align - 1) / variable->align * variable->align;
  *space_bytes = offset + variable->size;
  return offset;
}

static void declare(ptx_parser *p, ptx_symbol symbol) {
  *PTX_APPEND(p->symbols, p->num_symbols) = symbol;
}

/* `window` is 0 for .const, whose addresses are offsets, while .global ones are generic. */
static void parse_table(ptx_parser *p, uint64_t window) {
  const ptx_type *type;
  ptx_symbol table = parse_variable(p, &type);
  ptx_module *module = p->module;
  uint32_t offset = ptx_place(&module->table_bytes, &table);
  uint8_t *tables = realloc(module->tables, module->table_bytes + 1);
  if (!tables) abort();
  module->tables = tables;
  memset(tables + offset, 0, table.size);
  table.value = window + offset;
  declare(p, table);
  if (ptx_accept(p, "=")) {
    bool is_list = ptx_accept(p, "{");
    do {
      if (offset == module->table_bytes) ptx_reject(p, "too many initial values");
      uint64_t value = ptx_number(p);
      memcpy(tables + offset, &value, ptx_type_bytes(type));
      offset += ptx_type_bytes(type);
    } while (ptx_accept(p, ","));
    if (is_list) ptx_expect(p, "}");
  }
  ptx_expect(p, ";");
}

/* A static array takes room only in the kernels that use it, so it is placed at its first use. */
static void parse_shared(ptx_parser *p) {
  const ptx_type *type;
  ptx_symbol array = parse_variable(p, &type);
  array.kind = array.size ? PTX_UNPLACED_SHARED : PTX_VARIABLE;
  array.value = PTX_DYNAMIC_SHARED_OFFSET;
  declare(p, array);
  ptx_expect(p, ";");
}

static void parse_local(ptx_parser *p) {
  const ptx_type *type;
  ptx_symbol array = parse_variable(p, &type);
  array.value = ptx_place(&p->kernel->local_bytes, &array);
  declare(p, array);
  ptx_expect(p, ";");
}

static void parse_registers(ptx_parser *p) {
  if (!accept_type(p)) ptx_reject(p, "expected a register type");
  do {
    ptx_symbol registers = {parse_name(p), PTX_REGISTERS, p->kernel->num_registers};
    if (ptx_accept(p, "<")) {
      registers.size = ptx_number(p);
      ptx_expect(p, ">");
    }
    p->kernel->num_registers += registers.size ? (int)registers.size : 1;
    declare(p, registers);
  } while (ptx_accept(p, ","));
  ptx_expect(p, ";");
}

static void parse_statement(ptx_parser *p) {
  if (ptx_accept(p, ".reg")) {
    parse_registers(p);
  } else if (ptx_accept(p, ".shared")) {
    parse_shared(p);
  } else if (ptx_accept(p, ".local")) {
    parse_local(p);
  } else if (ptx_accept(p, ".pragma")) {
    ptx_next(p);
    ptx_expect(p, ";");
  } else if (p->token.start[p->token.length] == ':') {
    ptx_symbol label = {parse_name(p), PTX_LABEL, p->kernel->code_size};
    *PTX_APPEND(p->labels, p->num_labels) = label;
    ptx_expect(p, ":");
  } else {
    ptx_parse_instruction(p);
  }
}

/* Inner scopes drop only their registers: a shared array placed inside one must stay placed. */
static void parse_scope(ptx_parser *p) {
  int first = p->num_symbols;
  ptx_expect(p, "{");
  while (!ptx_accept(p, "}")) {
    if (ptx_is(p->token, "{"))
      parse_scope(p);
    else
      parse_statement(p);
  }
  while (p->num_symbols > first && p->symbols[p->num_symbols - 1].kind == PTX_REGISTERS)
    p->num_symbols--;
}

static void parse_params(ptx_parser *p) {
  ptx_kernel *kernel = p->kernel;
  ptx_expect(p, "(");
  while (!ptx_accept(p, ")")) {
    if (kernel->num_params) ptx_expect(p, ",");
    ptx_expect(p, ".param");
    const ptx_type *type;
    ptx_symbol param = parse_variable(p, &type);
    param.value = ptx_place(&kernel->param_bytes, &param);
    *PTX_APPEND(kernel->params, kernel->num_params) = (ptx_param){param.value, param.size};
    declare(p, param);
  }
  if (kernel->param_bytes > MAX_PARAM_BYTES)
    ptx_reject(p, "%s has %u bytes of parameters", kernel->name, kernel->param_bytes);
}

static void parse_block_shape(ptx_parser *p, uint32_t shape[3]) {
  for (int i = 0; i < 3; i++) shape[i] = i == 0 || ptx_accept(p, ",") ? ptx_number(p) : 1;
}

static void parse_launch_bounds(ptx_parser *p) {
  for (;;) {
    if (ptx_accept(p, ".reqntid")) {
      parse_block_shape(p, p->kernel->required_block);
    } else if (ptx_accept(p, ".maxntid")) {
      uint32_t shape[3];
      parse_block_shape(p, shape);
      p->kernel->max_threads = shape[0] * shape[1] * shape[2];
    } else if (ptx_accept(p, ".minnctapersm") || ptx_accept(p, ".maxnreg")) {
      ptx_number(p);
    } else {
      return;
    }
  }
}

static void resolve_jumps(ptx_parser *p) {
  for (const ptx_symbol *jump = p->jumps; p->num_jumps; p->num_jumps--, jump++) {
    int i = 0;
    while (i < p->num_labels && !ptx_same(p->labels[i].name, jump->name)) i++;
    if (i == p->num_labels) ptx_reject(p, "no label %.*s", jump->name.length, jump->name.start);
    p->kernel->code[jump->value].target = (int)p->labels[i].value;
  }
  p->num_labels = 0;
}

static void parse_kernel(ptx_parser *p) {
  int module_symbols = p->num_symbols;
  ptx_token name = parse_name(p);
  ptx_kernel *kernel = p->kernel = PTX_APPEND(p->module->kernels, p->module->num_kernels);
  kernel->name = strndup(name.start, name.length);
  kernel->num_registers = PTX_NUM_FIXED_ROWS;
  kernel->max_threads = PTX_MAX_THREADS;
  parse_params(p);
  parse_launch_bounds(p);
  parse_scope(p);
  resolve_jumps(p);
  if (kernel->shared_bytes > PTX_MAX_STATIC_SHARED)
    ptx_reject(p, "%s has %u bytes of static shared memory", kernel->name, kernel->shared_bytes);
  p->num_symbols = module_symbols;
}

static void parse_header(ptx_parser *p) {
  ptx_expect(p, ".version");
  char *minor;
  long major = strtol(ptx_next(p).start, &minor, 10);
  p->module->version = (int)(10 * major + (*minor == '.' ? strtol(minor + 1, NULL, 10) : 0));
  ptx_expect(p, ".target");
  if (strncmp(p->token.start, "sm_", 3) != 0) ptx_reject(p, "expected a target such as sm_80");
  p->module->target = (int)strtol(ptx_next(p).start + 3, NULL, 10);
  ptx_expect(p, ".address_size");
  ptx_expect(p, "64");
}

static bool parse_module(ptx_parser *p) {
  if (setjmp(p->failure->escape)) return false;
  ptx_next(p);
  parse_header(p);
  while (p->token.length) {
    if (ptx_accept(p, ".visible") || ptx_accept(p, ".weak") || ptx_accept(p, ".extern")) continue;
    if (ptx_accept(p, ".entry"))
      parse_kernel(p);
    else if (ptx_accept(p, ".const"))
      parse_table(p, 0);
    else if (ptx_accept(p, ".global"))
      parse_table(p, PTX_WINDOW(PTX_TABLES));
    else if (ptx_accept(p, ".shared"))
      parse_shared(p);
    else
      ptx_reject(p, "unsupported directive '%.*s'", p->token.length, p->token.start);
  }
  return true;
}

bool ptx_parse(const char *text, ptx_module *module, ptx_failure *failure) {
  *module = (ptx_module){0};
  ptx_parser p = {.token = {text, 0}, .line = 1, .failure = failure, .module = module};
  bool parsed = parse_module(&p);
  free(p.symbols);
  free(p.labels);
  free(p.jumps);
  return parsed;
}

void ptx_free(ptx_module *module) {
  for (int i = 0; i < module->num_kernels; i++) {
    free(module->kernels[i].name);
    free(module->kernels[i].code);
    free(module->kernels[i].immediates);
    free(module->kernels[i].params);
  }
  free(module->kernels);
  free(module->tables);
}
