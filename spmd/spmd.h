/* From one program on global arrays to the program that each device runs. Both steps take a module
 * that has been inlined, expanded and simplified. */
#pragma once

#include "hlo/ir.h"

/* Gives a sharding to every value that is not generated (see spmd_find_generated), and to the
 * entry's results. Annotated dimensions stay as they are unless they are open. */
meshc_error *spmd_propagate(hlo_module *module, arena *scratch);

/* After propagation: replaces the entry by its per-device form, with explicit collectives. */
meshc_error *spmd_partition(hlo_module *module, arena *scratch);

/* By instruction id, whether a value is made from nothing but scalars, constants, indices and
 * random bits. Any device can make any part of such a value, so it has no sharding of its own: it
 * is made for each user as that user wants it, is never sent, and couples no two users. */
bool *spmd_find_generated(const hlo_computation *sequence, arena *scratch);
