/* What the back ends' scatter kernels have in common. */
#include "codegen/scatter.h"

#include "base/integers.h"
#include "codegen/elementwise.h"
#include "codegen/movement.h"
#include "hlo/query.h"

scatter_layout scatter_layout_of(const hlo_instr *scatter) {
  const hlo_shape *updates = movement_slices_shape(scatter);
  hlo_dims strides = hlo_shape_strides(updates), own = hlo_shape_strides(scatter->shape);
  hlo_slices_map along = hlo_map_slices(scatter);
  scatter_layout layout = {0};
  for (int d = 0; d < updates->rank; d++) {
    int operand_dim = along.operand_dim[d];
    view *group = &layout.serial;
    if (along.indices_dim[d] >= 0) {
      if (operand_dim >= 0) group = &layout.batch;
    } else if (hlo_ints_find(scatter->attr.indexing.start_dims, operand_dim) < 0 ||
               updates->dims[d] == scatter->shape->dims[operand_dim]) {
      group = &layout.window;
      view_add(&layout.destination_window, updates->dims[d], own.at[operand_dim]);
    }
    view_add(group, updates->dims[d], strides.at[d]);
  }
  return layout;
}

int64_t scatter_run(emitter *e, const scatter_layout *layout) {
  region probe = region_dead(e->b);
  scatter_apply(e, layout, &(scatter_walk){0}, affine_probe(e->b, view_count(&layout->window)));
  region_close(e->b, probe);
  return e->b->run;
}

scatter_walk scatter_walk_open(emitter *e, const scatter_layout *layout, affine batch, affine owner,
                               int64_t owners) {
  builder *b = e->b;
  int64_t count = view_count(&layout->serial);
  LLVMTypeRef type = affine_type(b, count, 1);
  scatter_walk walk = {.updates = loop_open(b, int_of(type, 0), int_of(type, count), 1)};
  affine serial = view_offset(b, &layout->serial, affine_of(b, walk.updates.counter, count - 1));
  walk.source = affine_add(b, view_offset(b, &layout->batch, batch), serial);
  ssa is_inside;
  walk.destination = movement_slices_offset(e, e->kernel->hero, walk.source, &is_inside);

  int64_t spacing = max64(affine_grain(walk.destination), 1);
  affine slot = affine_divide(b, walk.destination, spacing).quotient;
  affine mismatch = affine_mad(b, owner, -1, affine_divide(b, slot, owners).remainder);
  ssa is_owned = op_int_is(b, affine_value(b, mismatch), LLVMIntEQ, 0);
  walk.applies = region_if(b, op_and(b, is_inside, is_owned));
  return walk;
}

void scatter_apply(emitter *e, const scatter_layout *layout, const scatter_walk *walk,
                   affine window) {
  builder *b = e->b;
  const hlo_instr *scatter = e->kernel->hero;
  affine source = affine_add(b, walk->source, view_offset(b, &layout->window, window));
  affine destination =
      affine_add(b, walk->destination, view_offset(b, &layout->destination_window, window));
  ssa arguments[] = {array_load(b, &e->outputs[0], destination), NULL};
  arguments[1] = element(e, scatter->operands[2], source);
  array_store(b, &e->outputs[0], destination,
              elementwise_apply(b, scatter->attr.callee, arguments)[0]);
}

void scatter_walk_close(emitter *e, const scatter_walk *walk) {
  region_close(e->b, walk->applies);
  loop_close(e->b, &walk->updates);
}
