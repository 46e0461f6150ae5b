/* What a test can ask of the stand-in for libcuda, having found "gpusim_take_counts" with dlsym. */
#pragma once

/* Over all of the process's devices. */
typedef struct {
  int kernel_launches; /* Other than into or from a graph. */
  int captures, graph_launches;
  int live_graphs; /* Instantiated, and not yet destroyed. */
} gpusim_counts;

/* All but the last start again from 0. */
typedef gpusim_counts gpusim_take_counts_fn(void);
