/* A run ends where the last split dimension's share does, since the dimensions after it are whole
 * on every device. */
#include "base/shard.h"

#include <stdbool.h>

#include "base/integers.h"

int shard_axes_size(shard_axes axes) {
  int size = 1;
  for (int i = 0; i < axes.count; i++) size *= axes.at[i].size;
  return size;
}

static int position_along(shard_axis axis, int device) { return device / axis.stride % axis.size; }

int shard_position(shard_axes axes, int device) {
  int position = 0;
  for (int i = 0; i < axes.count; i++)
    position = position * axes.at[i].size + position_along(axes.at[i], device);
  return position;
}

int shard_peer(shard_axes axes, int device, int position) {
  for (int i = axes.count - 1; i >= 0; i--) {
    shard_axis axis = axes.at[i];
    device += (position % axis.size - position_along(axis, device)) * axis.stride;
    position /= axis.size;
  }
  return device;
}

int64_t shard_count_elements(const int64_t *dims, int rank) {
  int64_t count = 1;
  for (int d = 0; d < rank; d++) count *= dims[d];
  return count;
}

/* 0 if none is split, and -1 for a scalar. */
static int last_split_dim(const shard_layout *layout) {
  int d = layout->rank - 1;
  while (d > 0 && !layout->split[d].count) d--;
  return d;
}

static int64_t elements_after(const shard_layout *layout, int dim) {
  return shard_count_elements(layout->dims + dim + 1, layout->rank - dim - 1);
}

shard_run shard_run_at_local(const shard_layout *layout, int device, int64_t local) {
  int last = last_split_dim(layout);
  if (last < 0) return (shard_run){device, .count = 1};
  int64_t inner = elements_after(layout, last), stride = inner, outer = local / inner;
  shard_run run = {device, local, local % inner};
  bool is_padding = false;
  for (int d = last; d >= 0; d--) {
    int64_t share = layout->shard_dims[d], within = outer % share;
    int64_t index = shard_position(layout->split[d], device) * share + within;
    int64_t remaining = layout->dims[d] - index;
    if (d == last)
      run.count = (remaining > 0 ? min64(share - within, remaining) : share - within) * inner -
                  local % inner;
    is_padding |= remaining <= 0;
    run.global += index * stride;
    stride *= layout->dims[d];
    outer /= share;
  }
  if (is_padding) run.global = SHARD_PADDING;
  return run;
}

shard_run shard_run_at_global(const shard_layout *layout, int64_t global) {
  int last = last_split_dim(layout), device = 0;
  if (last < 0) return (shard_run){.count = 1};
  int64_t stride = elements_after(layout, last), outer = global / stride, local = global % stride;
  for (int d = last; d >= 0; d--) {
    int64_t share = layout->shard_dims[d], index = outer % layout->dims[d];
    device = shard_peer(layout->split[d], device, (int)(index / share));
    local += index % share * stride;
    stride *= share;
    outer /= layout->dims[d];
  }
  return shard_run_at_local(layout, device, local);
}
