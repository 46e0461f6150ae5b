/* Turns device grids and named axes into sub-axes of the device number. */
#include "hlo/read/annotation.h"

#include <stdlib.h>

#include "base/integers.h"

static meshc_error *invalid(file_place place, const char *problem) {
  return error_at(MESHC_INVALID_INPUT, place, "%s", problem);
}

static meshc_error *refuse_device_order(file_place place) {
  return error_at(MESHC_UNSUPPORTED, place,
                  "a device order that is not along mesh axes is not supported yet");
}

/* The product of the sizes, or 0 if one is not positive or there are too many devices. */
static int64_t count_devices(hlo_ints sizes) {
  int64_t count = 1;
  for (int i = 0; i < sizes.count; i++) count = saturating_multiply(count, max64(sizes.at[i], 0));
  return count <= HLO_MAX_DEVICES ? count : 0;
}

/* Appends a minor sub-axis, as part of the last one if it continues that. */
static void append(arena *a, hlo_sub_axes *axes, hlo_sub_axis minor) {
  if (minor.size == 1) return;
  if (axes->count && VEC_LAST(axes).stride == minor.stride * minor.size)
    minor.size *= VEC_POP(axes).size;
  VEC_PUSH(a, axes, minor);
}

static meshc_error *iota_sub_axes(arena *a, file_place place, const hlo_device_grid *grid,
                                  hlo_sub_axes *out) {
  hlo_ints dims = grid->iota_dims, order = grid->iota_order;
  if (count_devices(dims) != count_devices(grid->dims) || dims.count > HLO_MAX_RANK)
    return invalid(place, "the device list does not have one device for each tile");
  if (order.count &&
      (order.count != dims.count || hlo_dims_except(dims.count, order, (hlo_ints){0}).count))
    return invalid(place, "the device list's transpose is not a permutation");
  for (int i = 0; i < dims.count; i++) {
    int d = order.count ? (int)order.at[i] : i;
    int64_t stride = hlo_ints_product((hlo_ints){dims.count - d - 1, dims.at + d + 1});
    append(a, out, (hlo_sub_axis){stride, dims.at[d]});
  }
  return NULL;
}

static int compare_devices(const void *a, const void *b) {
  return compare64(*(const int64_t *)a, *(const int64_t *)b);
}

/* Finds the sub-axes that a list counts through. Runs of `copies` devices may be in any order. */
static meshc_error *listed_sub_axes(arena *a, file_place place, const hlo_device_grid *grid,
                                    int64_t copies, hlo_sub_axes *out) {
  int count = grid->devices.count;
  int64_t *devices = ARENA_COPY(a, int64_t, grid->devices.at, count);
  bool *seen = ARENA_ARRAY(a, bool, count);
  if (count != count_devices(grid->dims))
    return invalid(place, "the device list does not have one device for each tile");
  for (int i = 0; i < count; i++) {
    if (devices[i] < 0 || devices[i] >= count || seen[devices[i]])
      return invalid(place, "the device list must name each device once");
    seen[devices[i]] = true;
  }
  for (int64_t i = 0; i < count; i += copies)
    qsort(devices + i, copies, sizeof *devices, compare_devices);

  hlo_sub_axes minor_first = {0};
  for (int64_t step = 1; step < count; step *= VEC_LAST(&minor_first).size) {
    hlo_sub_axis axis = {devices[step], 2};
    while (step * axis.size < count && devices[step * axis.size] == axis.size * axis.stride)
      axis.size++;
    if (count % (step * axis.size)) return refuse_device_order(place);
    for (int64_t i = step; i < step * axis.size; i++)
      if (devices[i] != devices[i - step] + axis.stride) return refuse_device_order(place);
    VEC_PUSH(a, &minor_first, axis);
  }
  while (minor_first.count) append(a, out, VEC_POP(&minor_first));
  return NULL;
}

meshc_error *hlo_annotate_dim(arena *a, file_place place, hlo_annotation *out) {
  if (out->dims.count == HLO_MAX_INPUT_RANK)
    return invalid(place, "the sharding has too many dimensions");
  VEC_PUSH(a, &out->dims, (hlo_sub_axes){0});
  return NULL;
}

meshc_error *hlo_annotate_grid(arena *a, file_place place, const hlo_device_grid *grid,
                               int replicated_dims, hlo_annotation *out) {
  int rank = grid->dims.count - replicated_dims;
  out->num_devices = count_devices(grid->dims);
  if (rank < 0 || !out->num_devices) return invalid(place, "the tile counts are out of range");
  int64_t copies = out->num_devices / count_devices((hlo_ints){rank, grid->dims.at});
  hlo_sub_axes axes = {0};
  TRY(grid->devices.count ? listed_sub_axes(a, place, grid, copies, &axes)
                          : iota_sub_axes(a, place, grid, &axes));
  for (int d = 0, next = 0; d < rank; d++) {
    TRY(hlo_annotate_dim(a, place, out));
    for (int64_t wanted = grid->dims.at[d]; wanted > 1;) {
      hlo_sub_axis *axis = &axes.at[next];
      int64_t taken = min64(wanted, axis->size);
      if (wanted % taken || axis->size % taken) return refuse_device_order(place);
      axis->size /= taken;
      VEC_PUSH(a, &VEC_LAST(&out->dims), (hlo_sub_axis){axis->stride * axis->size, taken});
      wanted /= taken;
      next += axis->size == 1;
    }
  }
  return NULL;
}

meshc_error *hlo_annotate_mesh(file_place place, hlo_axes axes, hlo_ints device_ids,
                               hlo_annotation *out) {
  int64_t count = 1;
  VEC_FOR_EACH(axis, &axes) count = saturating_multiply(count, max64(axis->size, 0));
  if (count < 1 || count > HLO_MAX_DEVICES)
    return error_at(MESHC_INVALID_INPUT, place, "a mesh must have 1 to %d devices",
                    HLO_MAX_DEVICES);
  for (int i = 0; i < device_ids.count && count > 1; i++)
    if (device_ids.at[i] != i) return refuse_device_order(place);
  *out = (hlo_annotation){count > 1 ? count : 0, axes};
  return NULL;
}

meshc_error *hlo_annotate_axis(arena *a, file_place place, int axis, int64_t pre_size, int64_t size,
                               hlo_annotation *out) {
  const hlo_axes *axes = &out->named_axes;
  if (axis < 0 || axis >= axes->count) return invalid(place, "the mesh has no such axis");
  int64_t whole = axes->at[axis].size, stride = 1;
  if (size == 0) size = whole;
  if (pre_size < 1 || size < 1 || whole % saturating_multiply(pre_size, size))
    return invalid(place, "the sub-axis does not divide its axis");
  for (int i = axis + 1; i < axes->count; i++) stride *= axes->at[i].size;
  append(a, &VEC_LAST(&out->dims), (hlo_sub_axis){stride * whole / pre_size / size, size});
  return NULL;
}

meshc_error *hlo_refuse_manual_sharding(file_place place) {
  return error_at(MESHC_UNSUPPORTED, place, "manual sharding (shard_map) is not supported yet");
}
