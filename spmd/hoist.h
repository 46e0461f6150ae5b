/* Keeps a loop from resharding the same array in every trip. */
#pragma once

#include "spmd/graph.h"

/* The graph's shardings must be closed. */
void spmd_hoist_reshards(spmd_graph *graph);
