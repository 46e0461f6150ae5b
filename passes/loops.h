/* What can be known about a loop in normal form. */
#pragma once

#include "hlo/ir.h"

/* Whether the body passes element `index` of the state on unchanged. */
bool loop_is_invariant(const hlo_instr *loop, int index);

/* For estimates: a loop that is not counted counts once. */
static inline int64_t loop_trips(const hlo_instr *loop) {
  return loop->attr.loop.counted ? loop->attr.loop.trip_count : 1;
}

/* Marks the loop as counted if it steps an integer by a constant between constant bounds. */
void loop_count_trips(hlo_instr *loop);
