/* Builds the one mesh that holds all of a module's annotations, and restates them in its digits.
 *
 * Each sub-axis cuts the device number at its stride and at its stride times its size. If every
 * cut divides the next, the spans between cuts can be factored into digits. A GSPMD module has no
 * named axes, so those spans become its axes. An annotation that does not nest with the others
 * keeps its numbers of tiles on whichever digits have them, which changes no value. */
#include <inttypes.h>

#include "base/integers.h"
#include "hlo/read/import.h"

typedef struct {
  hlo_importer *importer;
  hlo_mesh *mesh;
  VEC(int64_t) cuts; /* Ascending, from 1 to the number of devices. */
} mesh_builder;

/* Shardy's annotation replaces the plain one, which is there for other tools and says less. */
static meshc_error *read_attributes(hlo_importer *importer, hlo_pending *pending) {
  file_place place = pending->instr->origin->place;
  const char *shardy_text = hlo_pending_attribute(pending, "xla.sdy.sharding");
  if (!shardy_text) shardy_text = hlo_pending_attribute(pending, "xla.sdy.in_shardings");
  if (!shardy_text) shardy_text = hlo_pending_attribute(pending, "xla.sdy.out_shardings");
  if (shardy_text) {
    scanner s = scanner_for_string(importer->scratch, place, shardy_text);
    pending->leaves = hlo_scan_shardy_sharding(&s, &importer->shardy_meshes);
    const char *manual_axes = hlo_pending_attribute(pending, "xla.sdy.manual_axes");
    for (int i = 0; i < pending->leaves.count && manual_axes && !s.error; i++) {
      s = scanner_for_string(importer->scratch, place, manual_axes);
      hlo_scan_shardy_manual_axes(&s, pending->leaves.at[i]);
    }
    return s.error;
  }
  if (importer->uses_shardy) pending->leaves.count = 0;
  if (pending->instr->op != HLO_CONSTRAINT || !pending->backend_config) return NULL;
  scanner s = scanner_for_string(importer->scratch, place, pending->backend_config);
  if (!scan_accept(&s, "unspecified_dims=")) return NULL;
  hlo_ints open = scan_ints(&s, "[", "]");
  for (int d = 0; d < pending->instr->shape->rank && pending->leaves.count; d++)
    if (pending->leaves.at[0] && hlo_ints_find(open, d) >= 0)
      pending->leaves.at[0]->open_dims |= 1U << d;
  return s.error;
}

static bool add_cut(mesh_builder *m, int64_t cut) {
  int position = 0;
  VEC_FOR_EACH(other, &m->cuts) {
    if (*other == cut) return true;
    if (*other % cut && cut % *other) return false;
    position += *other < cut;
  }
  VEC_PUSH(m->importer->scratch, &m->cuts, cut);
  for (int i = m->cuts.count - 1; i > position; i--) m->cuts.at[i] = m->cuts.at[i - 1];
  m->cuts.at[position] = cut;
  return true;
}

static void name_axes(mesh_builder *m, const hlo_axes *axes) {
  arena *a = m->importer->module->arena;
  m->mesh->num_devices = 1;
  VEC_FOR_EACH(axis, axes) {
    VEC_PUSH(a, &m->mesh->axes, (hlo_axis){arena_strdup(a, axis->name), axis->size});
    m->mesh->num_devices *= axis->size;
  }
}

static bool same_axes(const hlo_axes *a, const hlo_axes *b) {
  for (int i = 0; i < a->count && i < b->count; i++)
    if (a->at[i].size != b->at[i].size || strcmp(a->at[i].name, b->at[i].name) != 0) return false;
  return a->count == b->count;
}

/* The first annotation that knows how many devices there are, one with a named mesh if possible. */
static const hlo_annotation *leading_annotation(const hlo_importer *importer) {
  const hlo_annotation *leader = importer->shardy_mesh;
  VEC_FOR_EACH(pending, &importer->pending) {
    if (pending->layout && pending->layout->num_devices) return pending->layout;
    VEC_FOR_EACH(leaf, &pending->leaves) {
      if (leader && leader->named_axes.count) return leader;
      if (*leaf && (*leaf)->num_devices && (!leader || (*leaf)->named_axes.count)) leader = *leaf;
    }
  }
  return leader;
}

/* Replicas are one more axis, the major one, along which nothing is split. */
static meshc_error *add_replica_axis(mesh_builder *m) {
  hlo_importer *importer = m->importer;
  hlo_axes *axes = &m->mesh->axes;
  if (importer->num_replicas == 0) importer->num_replicas = 1;
  m->mesh->num_devices = saturating_multiply(m->mesh->num_devices, importer->num_replicas);
  if (m->mesh->num_devices > HLO_MAX_DEVICES)
    return error_at(MESHC_UNSUPPORTED, (file_place){importer->input->name},
                    "there are over %d devices", HLO_MAX_DEVICES);
  if (importer->num_replicas == 1 || (axes->count == 0 && importer->num_partitions > 1))
    return NULL;
  VEC_PUSH(importer->module->arena, axes, (hlo_axis){0});
  memmove(axes->at + 1, axes->at, (axes->count - 1) * sizeof *axes->at);
  axes->at[0] = (hlo_axis){"replica", importer->num_replicas};
  return NULL;
}

/* Settles the number of devices, and the axes if the module or the caller names them. */
static meshc_error *start_mesh(mesh_builder *m) {
  hlo_importer *importer = m->importer;
  const hlo_annotation *leader = leading_annotation(importer);
  const hlo_axes *given = &importer->input->mesh_axes;
  file_place place = {importer->input->name};
  int64_t own_devices = leader ? leader->num_devices : importer->num_partitions;
  if (leader && leader->named_axes.count) {
    if (given->count && !same_axes(given, &leader->named_axes))
      return error_at(MESHC_INVALID_OPTION, place,
                      "the module names its own mesh, and the mesh option differs from it");
    name_axes(m, &leader->named_axes);
  } else if (given->count) {
    name_axes(m, given);
    if (own_devices > 1 && own_devices != m->mesh->num_devices)
      return error_at(MESHC_INVALID_OPTION, place,
                      "the module is for %" PRId64 " devices, but the mesh option has %" PRId64,
                      own_devices, m->mesh->num_devices);
  } else if (own_devices) {
    m->mesh->num_devices = own_devices;
  }
  importer->num_partitions = m->mesh->num_devices;
  TRY(add_replica_axis(m));
  int64_t cut = m->mesh->num_devices;
  add_cut(m, 1);
  add_cut(m, importer->num_partitions);
  add_cut(m, cut);
  VEC_FOR_EACH(axis, &m->mesh->axes) add_cut(m, cut /= axis->size);
  return NULL;
}

/* The lists of an annotation, by number: its dimensions, then its manual and unreduced axes. */
static hlo_sub_axes *list_of(hlo_annotation *annotation, int index) {
  int rank = annotation->dims.count;
  return index < rank    ? &annotation->dims.at[index]
         : index == rank ? &annotation->manual
                         : &annotation->unreduced;
}

/* Adds all of the annotation's cuts, or else none, and then frees its sub-axes from their strides.
 */
static void add_cuts(mesh_builder *m, hlo_annotation *annotation) {
  int64_t before[HLO_MAX_DIGITS + 1];
  int count = m->cuts.count;
  memcpy(before, m->cuts.at, count * sizeof *before);
  bool nests = true;
  for (int i = 0; i < annotation->dims.count + 2; i++)
    VEC_FOR_EACH(axis, list_of(annotation, i))
      nests = nests && axis->stride && add_cut(m, axis->stride) &&
              add_cut(m, axis->stride * axis->size);
  if (nests) return;
  m->cuts.count = count;
  memcpy(m->cuts.at, before, count * sizeof *before);
  for (int i = 0; i < annotation->dims.count + 2; i++)
    VEC_FOR_EACH(axis, list_of(annotation, i)) axis->stride = 0;
}

/* A mesh whose devices are shuffled gives lists that run along no axes. They do once the devices
 * are renamed by their places in the first such list. NULL if there is none. */
static const int64_t *find_device_names(const hlo_importer *importer) {
  VEC_FOR_EACH(pending, &importer->pending) {
    VEC_FOR_EACH(leaf, &pending->leaves) {
      if (!*leaf || (*leaf)->grid.devices.count != importer->num_partitions ||
          hlo_resolve_grid(importer->scratch, *leaf, NULL))
        continue;
      int64_t *names = ARENA_ARRAY(importer->scratch, int64_t, importer->num_partitions);
      for (int i = 0; i < importer->num_partitions; i++) names[(*leaf)->grid.devices.at[i]] = i;
      return names;
    }
  }
  return NULL;
}

static meshc_error *add_annotation(mesh_builder *m, const hlo_instr *instr,
                                   hlo_annotation *annotation, const int64_t *names) {
  if (!annotation) return NULL;
  if (annotation->num_devices && annotation->num_devices != m->importer->num_partitions &&
      annotation->num_devices != m->mesh->num_devices)
    return hlo_error(MESHC_INVALID_INPUT, instr,
                     "this is for %" PRId64 " devices, but the mesh has %" PRId64,
                     annotation->num_devices, m->importer->num_partitions);
  if (annotation->num_devices != m->importer->num_partitions) names = NULL;
  if (annotation->grid.dims.count &&
      !(names && hlo_resolve_grid(m->importer->scratch, annotation, names)))
    hlo_resolve_grid(m->importer->scratch, annotation, NULL);
  add_cuts(m, annotation);
  return NULL;
}

static void finish_mesh(mesh_builder *m) {
  hlo_mesh *mesh = m->mesh;
  arena *a = m->importer->module->arena;
  bool has_names = mesh->axes.count > 0;
  for (int i = m->cuts.count - 1; i > 0; i--) {
    int64_t stride = m->cuts.at[i], span = stride / m->cuts.at[i - 1];
    if (!has_names)
      VEC_PUSH(a, &mesh->axes, (hlo_axis){arena_printf(a, "axis%d", mesh->axes.count), span});
    for (int64_t prime = 2; span > 1; prime++)
      for (; span % prime == 0; span /= prime)
        mesh->digits[mesh->num_digits++] = (hlo_sub_axis){stride /= prime, prime};
  }
}

bool hlo_import_digits(const hlo_mesh *mesh, const hlo_sub_axes *axes, hlo_digit_set *used,
                       hlo_digits *list) {
  VEC_FOR_EACH(axis, axes) {
    int64_t missing = axis->size;
    for (int digit = 0; digit < mesh->num_digits; digit++) {
      hlo_sub_axis own = mesh->digits[digit];
      bool belongs = axis->stride
                         ? own.stride >= axis->stride && own.stride < axis->stride * axis->size
                         : missing % own.size == 0;
      if (!belongs || *used >> digit & 1) continue;
      hlo_digits_add(list, digit);
      *used |= 1U << digit;
      missing /= own.size;
    }
    if (missing > 1) return false;
  }
  return true;
}

meshc_error *hlo_import_set_shardings(hlo_importer *importer, hlo_instr *instr,
                                      const hlo_annotations *annotations) {
  hlo_module *module = importer->module;
  int count = instr->shape->num_leaves;
  if (annotations->count != 1 && annotations->count != count)
    return hlo_error(MESHC_INVALID_INPUT, instr, "%d shardings are given for %d arrays",
                     annotations->count, count);
  const hlo_shape **leaves = ARENA_ARRAY(importer->scratch, const hlo_shape *, count);
  const hlo_sharding **shardings = ARENA_ARRAY(module->arena, const hlo_sharding *, count);
  hlo_shape_leaves(instr->shape, leaves);
  for (int i = 0; i < count; i++) {
    const hlo_annotation *annotation = annotations->at[i % annotations->count];
    if (!annotation || annotation->is_all_manual) continue;
    int rank = annotation->dims.count;
    hlo_sharding sharding = {rank ? rank : leaves[i]->rank};
    sharding.open_dims = annotation->open_dims & ((1U << sharding.rank) - 1);
    memcpy(sharding.priorities, annotation->priorities, sizeof sharding.priorities);
    hlo_digit_set used = 0;
    for (int d = 0; d < rank; d++)
      if (!hlo_import_digits(&module->mesh, &annotation->dims.at[d], &used, &sharding.dims[d]))
        return hlo_error(MESHC_INVALID_INPUT, instr, "the sharding uses a mesh axis twice");
    shardings[i] = hlo_intern_sharding(module, &sharding);
    instr->shardings = shardings;
  }
  return NULL;
}

static meshc_error *settle(hlo_importer *importer, const hlo_pending *pending) {
  hlo_instr *instr = pending->instr;
  if (pending->leaves.count)
    *map_slot(importer->scratch, &importer->annotations, (const void *)&instr,
              sizeof(hlo_instr *)) = pending->leaves.at[0];
  if (instr->op == HLO_TO_LOCAL || instr->op == HLO_TO_GLOBAL)
    return hlo_import_manual(importer, pending);
  if (pending->leaves.count) TRY(hlo_import_set_shardings(importer, instr, &pending->leaves));
  return hlo_import_collective(importer, pending);
}

meshc_error *hlo_import_shardings(hlo_importer *importer) {
  mesh_builder m = {importer, &importer->module->mesh};
  VEC_FOR_EACH(pending, &importer->pending) {
    TRY(read_attributes(importer, pending));
    hlo_import_count_devices(importer, pending);
  }
  TRY(start_mesh(&m));
  const int64_t *names = find_device_names(importer);
  VEC_FOR_EACH(pending, &importer->pending) {
    TRY(hlo_import_device_groups(importer, pending));
    TRY(add_annotation(&m, pending->instr, pending->device_groups, NULL));
    TRY(add_annotation(&m, pending->instr, pending->layout, NULL));
    VEC_FOR_EACH(leaf, &pending->leaves) TRY(add_annotation(&m, pending->instr, *leaf, names));
  }
  finish_mesh(&m);
  VEC_FOR_EACH(pending, &importer->pending) TRY(settle(importer, pending));
  return hlo_import_sharding_groups(importer);
}
