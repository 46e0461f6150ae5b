/* Gives shard_map a meaning that the evaluator knows. */
#pragma once

#include "hlo/ir.h"

/* Replaces each instruction that depends on a shard of the entry's with a copy for every device,
 * and each collective among them with the slices, sums and concatenations that define it. */
void unmap_entry(hlo_module *module);
