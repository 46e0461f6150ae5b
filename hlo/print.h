/* The IR as HLO text, which both meshc and XLA load. */
#pragma once

#include "hlo/ir.h"

typedef enum {
  HLO_PRINT_ORIGINS = 1, /* Op names and source lines, as metadata. */
} hlo_print_flags;

void hlo_print_module(text *out, const hlo_module *module, unsigned flags);

/* Adds bytes that stand for the instruction's op, shape and attributes, but not its operands, name
 * or sharding. Equal keys in one module mean the same function of the operands. */
void hlo_add_instr_key(text *key, const hlo_instr *instr);

/* In quotes, with escapes. */
void hlo_print_quoted(text *out, const char *chars, size_t size);

/* A name that XLA's parser takes. */
char *hlo_legal_name(arena *a, const char *hint);
