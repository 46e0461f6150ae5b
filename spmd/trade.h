/* A second look at what propagation chose, with whole stretches of the program in view. */
#pragma once

#include "spmd/graph.h"

/* The graph's shardings must be closed. */
void spmd_trade_digits(spmd_graph *graph);
