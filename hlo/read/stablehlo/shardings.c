/* Shardy's attributes, and GSPMD's strings, as annotations. */
#include "base/integers.h"
#include "hlo/read/stablehlo/reader.h"

static meshc_error *malformed(const stablehlo_reader *r) {
  return error_at(MESHC_UNSUPPORTED, r->place, "a sharding is malformed, or is of a newer kind");
}

static meshc_error *start_on_mesh(stablehlo_reader *r, const mlir_entry *mesh,
                                  hlo_annotation *out) {
  if (mesh->kind != SDY_MESH) return malformed(r);
  hlo_axes axes = {0};
  for (int i = 0; i < mesh->lists[0].count; i++) {
    const mlir_entry *axis = mlir_attribute(&r->file, mesh->lists[0].at[i]);
    if (axis->kind != SDY_MESH_AXIS) return malformed(r);
    VEC_PUSH(r->scratch, &axes, (hlo_axis){axis->bytes, axis->numbers[0]});
  }
  TRY(hlo_annotate_mesh(r->place, axes, &r->importer->input->mesh_axes, out));
  out->device_ids = mesh->lists[1];
  return NULL;
}

meshc_error *stablehlo_read_mesh(stablehlo_reader *r, const mlir_op *op) {
  if (op->properties.count < 2) return malformed(r);
  const char *name = mlir_string(&r->file, op->properties.at[1]);
  hlo_annotation *mesh = *map_slot(r->scratch, &r->meshes, name, strlen(name)) =
      ARENA_NEW(r->scratch, hlo_annotation);
  TRY(start_on_mesh(r, mlir_attribute(&r->file, op->properties.at[0]), mesh));
  r->importer->uses_shardy = true;
  if (!r->importer->shardy_mesh && mesh->num_devices) r->importer->shardy_mesh = mesh;
  return NULL;
}

/* Each is an axis or a part of one, or else only a name. */
static meshc_error *read_axes(stablehlo_reader *r, hlo_ints axes, const hlo_annotation *annotation,
                              hlo_sub_axes *list) {
  for (int i = 0; i < axes.count; i++) {
    const mlir_entry *axis = mlir_attribute(&r->file, axes.at[i]);
    if (axis->kind != SDY_AXIS && axis->kind != MLIR_STRING) return malformed(r);
    const mlir_entry *part =
        mlir_attribute(&r->file, axis->kind == SDY_AXIS ? axis->numbers[0] : -1);
    const hlo_axis *named = hlo_find_axis(&annotation->named_axes, axis->bytes);
    if (!named)
      return error_at(MESHC_INVALID_INPUT, r->place, "the mesh has no axis \"%s\"",
                      text_printable(r->scratch, axis->bytes));
    bool is_part = part->kind == SDY_SUB_AXIS;
    TRY(hlo_annotate_axis(r->scratch, annotation, (int)(named - annotation->named_axes.at),
                          is_part ? part->numbers[0] : 1, is_part ? part->numbers[1] : 0, list));
  }
  return NULL;
}

static meshc_error *read_sharding(stablehlo_reader *r, const mlir_entry *sharding,
                                  int64_t manual_axes, hlo_annotation *out) {
  if (sharding->kind != SDY_SHARDING) return malformed(r);
  const char *name = mlir_string(&r->file, sharding->numbers[0]);
  const hlo_annotation *mesh = map_get(&r->meshes, name, strlen(name));
  if (mesh)
    *out = *mesh;
  else
    TRY(start_on_mesh(r, mlir_attribute(&r->file, sharding->numbers[0]), out));
  for (int d = 0; d < sharding->lists[0].count; d++) {
    const mlir_entry *dim = mlir_attribute(&r->file, sharding->lists[0].at[d]);
    if (dim->kind != SDY_DIMENSION) return malformed(r);
    TRY(hlo_annotate_dim(r->scratch, out));
    TRY(read_axes(r, dim->lists[0], out, &VEC_LAST(&out->dims)));
    if (!dim->value) out->open_dims |= 1U << d;
    out->priorities[d] = (uint8_t)clamp64(dim->numbers[0], 0, UINT8_MAX);
  }
  TRY(read_axes(r, sharding->lists[2], out, &out->unreduced));
  const mlir_entry *manual = mlir_attribute(&r->file, manual_axes);
  return manual->kind == SDY_MANUAL_AXES ? read_axes(r, manual->lists[0], out, &out->manual) : NULL;
}

meshc_error *stablehlo_read_shardings(stablehlo_reader *r, int64_t attribute, int64_t manual_axes,
                                      hlo_annotations *out) {
  const mlir_entry *entry = mlir_attribute(&r->file, attribute);
  hlo_ints each = entry->kind == SDY_SHARDINGS ? entry->lists[0] : (hlo_ints){1, &attribute};
  r->importer->uses_shardy = true;
  for (int i = 0; i < each.count; i++) {
    VEC_PUSH(r->scratch, out, ARENA_NEW(r->scratch, hlo_annotation));
    TRY(read_sharding(r, mlir_attribute(&r->file, each.at[i]), manual_axes, VEC_LAST(out)));
  }
  return NULL;
}

/* A token has a sharding but no array. */
static void drop_those_of_tokens(hlo_pending *pending) {
  const hlo_shape *shape = pending->instr->shape;
  if (!shape->num_leaves) pending->leaves.count = 0;
  if (pending->leaves.count != shape->num_elements || shape->num_leaves >= shape->num_elements)
    return;
  pending->leaves.count = 0;
  for (int i = 0; i < shape->num_elements; i++)
    if (shape->elements[i]->num_leaves)
      pending->leaves.at[pending->leaves.count++] = pending->leaves.at[i];
}

static void keep_attribute(stablehlo_reader *r, int64_t dictionary, const char *key,
                           hlo_pending *pending) {
  int value =
      mlir_look_up(&r->file, mlir_look_up(&r->file, dictionary, "mhlo.frontend_attributes"), key);
  if (value >= 0)
    VEC_PUSH(r->scratch, &pending->attributes,
             (hlo_frontend_attribute){key, mlir_string(&r->file, value)});
}

meshc_error *stablehlo_annotate(stablehlo_reader *r, int64_t dictionary, hlo_pending *pending) {
  int shardy = mlir_look_up(&r->file, dictionary, "sdy.sharding");
  const char *gspmd = mlir_string(&r->file, mlir_look_up(&r->file, dictionary, "mhlo.sharding"));
  if (shardy >= 0) {
    pending->is_shardy = true;
    TRY(stablehlo_read_shardings(r, shardy, -1, &pending->leaves));
  } else if (*gspmd) {
    scanner s = scanner_for_string(r->scratch, r->place, gspmd);
    s.axis_sizes = &r->importer->input->mesh_axes;
    pending->leaves = hlo_scan_sharding(&s);
    TRY(s.error);
  }
  drop_those_of_tokens(pending);
  keep_attribute(r, dictionary, HLO_PLACEMENT_KEY, pending);
  keep_attribute(r, dictionary, HLO_COMPUTE_KEY, pending);
  return NULL;
}
