/* A scan keeps a value from each trip in a stack, an element of its state with one entry for each
 * trip, and its backward loop reads them. */
#pragma once

#include "hlo/ir.h"

/* Whether the instruction reads or writes one whole entry of such an element. */
bool fit_is_stack_access(const hlo_instr *instr);
