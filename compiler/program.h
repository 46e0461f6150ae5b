/* Inputs and outputs of the compiler's API. */
#pragma once

#include "base/text.h"
#include "meshc/compiler.h"

struct meshc_bytes {
  char *data; /* On the heap, with a NUL after it. */
  size_t size;
};

struct meshc_program {
  char *name;
  meshc_bytes bytes;
};

meshc_error *bytes_from_text(const text *contents, meshc_bytes **out);
