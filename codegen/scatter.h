/* Scatters without atomics. Workers that could write the same element never run side by side: all
 * of them walk the updates in order, and each applies those whose destination it owns. */
#pragma once

#include "codegen/element.h"

/* The dimensions of the updates fall into three groups. Updates that differ in `batch` or `window`
 * have different destinations whatever the indices; those that differ in `serial` may collide. */
typedef struct {
  view batch, serial, window; /* To offsets in the updates. */
  view destination_window;
} scatter_layout;

scatter_layout scatter_layout_of(const hlo_instr *scatter);

/* The run of the window. */
int64_t scatter_run(emitter *e, const scatter_layout *layout);

/* A loop over the serial updates of one batch that lie within the operand and belong to `owner`. */
typedef struct {
  loop updates;
  region applies;
  affine source, destination;
} scatter_walk;

scatter_walk scatter_walk_open(emitter *e, const scatter_layout *layout, affine batch, affine owner,
                               int64_t owners);
void scatter_apply(emitter *e, const scatter_layout *layout, const scatter_walk *walk,
                   affine window);
void scatter_walk_close(emitter *e, const scatter_walk *walk);
