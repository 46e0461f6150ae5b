/* Shardings as a module writes them, before its mesh is known. Shardy's and GSPMD's forms both
 * become lists of sub-axes of the device number, and the mesh is then built to hold them all. */
#pragma once

#include "hlo/ir.h"
#include "hlo/read/scanner.h"

typedef VEC(hlo_sub_axis) hlo_sub_axes;

typedef struct {
  int64_t num_devices;    /* 0 if it suits any number. */
  hlo_axes named_axes;    /* Of its mesh, if it names one. */
  VEC(hlo_sub_axes) dims; /* None: replicated, whatever the rank. */
  uint32_t open_dims;
} hlo_annotation;

/* One for each leaf of a shape, or one for them all. NULL stands for none. */
typedef VEC(hlo_annotation *) hlo_annotations;

/* A list of devices laid out as a grid: given one by one, or else as an iota that is reshaped to
 * `iota_dims` and transposed by `iota_order`. */
typedef struct {
  hlo_ints dims, devices, iota_dims, iota_order;
} hlo_device_grid;

/* The grid's last `replicated_dims` dimensions hold copies; the others become the annotation's. */
meshc_error *hlo_annotate_grid(arena *a, file_place place, const hlo_device_grid *grid,
                               int replicated_dims, hlo_annotation *out);

/* Starts an annotation on a named mesh. `device_ids` may be empty. */
meshc_error *hlo_annotate_mesh(file_place place, hlo_axes axes, hlo_ints device_ids,
                               hlo_annotation *out);

/* Splits the annotation's last dimension along the part of an axis that comes after a major part
 * of `pre_size`. A `size` of 0 is the whole axis. */
meshc_error *hlo_annotate_axis(arena *a, file_place place, int axis, int64_t pre_size, int64_t size,
                               hlo_annotation *out);

/* Starts the annotation's next dimension. */
meshc_error *hlo_annotate_dim(arena *a, file_place place, hlo_annotation *out);

meshc_error *hlo_refuse_manual_sharding(file_place place);

/* The text forms, in sharding_text.c. */

/* What follows "sharding=". */
hlo_annotations hlo_scan_sharding(scanner *s);

/* What follows "devices=" or "replica_groups=", if it starts with '['. */
hlo_device_grid hlo_scan_device_grid(scanner *s);

/* The value of xla.sdy.meshes. Fills `meshes` with an annotation to start from, by name, and
 * returns the first that has several devices, or NULL. */
const hlo_annotation *hlo_scan_shardy_meshes(scanner *s, map *meshes);

/* The value of xla.sdy.sharding. */
hlo_annotations hlo_scan_shardy_sharding(scanner *s, const map *meshes);
