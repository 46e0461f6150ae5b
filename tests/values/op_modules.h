/* Modules written from the op table, so that a new elementwise op is tested on every type. */
#pragma once

#include "base/dtype.h"
#include "base/text.h"

/* Applies to values of `type` every op that has one right answer, conversions to all other types
 * included; or else, for a float type, every op that is only approximated. */
const char *op_module(arena *a, dtype type, bool is_exact);
