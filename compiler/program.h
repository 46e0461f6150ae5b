/* Inputs and outputs of the compiler's API. */
#pragma once

#include "base/text.h"
#include "hlo/ir.h"
#include "meshc/compiler.h"

struct meshc_bytes {
  char *data; /* On the heap, with a NUL after it. */
  size_t size;
};

typedef struct {
  int argument, result;
  const char *name;
} argument_note;

struct meshc_program {
  char *name;
  meshc_bytes bytes;
  arena arena; /* For the notes. */
  VEC(argument_note) notes;
};

/* The module has been inlined. */
meshc_error *program_apply_notes(const meshc_program *program, hlo_module *module, arena *scratch);

meshc_error *bytes_from_text(const text *contents, meshc_bytes **out);
