/* What streams, events and graphs share. */
#pragma once

#include "tests/gpusim/sim.h"

enum { MEAN_WORKS_PER_TURN = 24, MAX_LANES = 4 };

/* A graph has a lane for each stream that was captured. A point in it is so many nodes of each. */
typedef struct {
  int nodes[MAX_LANES];
} graph_point;

typedef struct {
  uint64_t capture_id; /* Never 0. */
  graph_point at;
} capture_point;

struct cuda_stream {
  sim_device *device;
  sim_work *head, *tail;
  int length;
  bool is_destroyed; /* It goes once it is empty. */
  struct cuda_stream *older, *newer;

  CUgraph capture; /* The rest applies while there is one. */
  int lane;
  graph_point reached; /* What its next node comes after. */
};

static inline bool stream_is_current(const struct cuda_stream *stream) {
  return stream && !stream->is_destroyed && stream->device == sim_current_device();
}

void work_free(sim_work *work);

void graph_add_node(CUstream stream, sim_work *work);
capture_point graph_point_of(CUstream stream);

/* Makes `stream` wait for a point in a capture, which it thereby joins. */
bool graph_wait_for(CUstream stream, capture_point point);
