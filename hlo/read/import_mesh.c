/* Builds the one mesh that holds all of a module's annotations, and restates them in its digits.
 *
 * Each sub-axis cuts the device number at its stride and at its stride times its size. If every
 * cut divides the next, the spans between cuts can be factored into digits. A GSPMD module has no
 * named axes, so those spans become its axes. */
#include <inttypes.h>

#include "hlo/read/import.h"

typedef struct {
  hlo_importer *importer;
  hlo_mesh *mesh;
  VEC(int64_t) cuts; /* Ascending, from 1 to the number of devices. */
} mesh_builder;

/* Shardy's annotation replaces the plain one, which is there for other tools and says less. */
static meshc_error *read_attributes(hlo_importer *importer, hlo_pending *pending) {
  file_place place = pending->instr->origin->place;
  if (pending->shardy_text) {
    scanner s = scanner_for_string(importer->scratch, place, pending->shardy_text);
    pending->leaves = hlo_scan_shardy_sharding(&s, &importer->shardy_meshes);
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
    if (!leader) leader = pending->groups;
    VEC_FOR_EACH(leaf, &pending->leaves) {
      if (leader && leader->named_axes.count) return leader;
      if (*leaf && (*leaf)->num_devices && (!leader || (*leaf)->named_axes.count)) leader = *leaf;
    }
  }
  return leader;
}

/* Settles the number of devices, and the axes if the module or the caller names them. */
static meshc_error *start_mesh(mesh_builder *m) {
  const hlo_importer *importer = m->importer;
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
  int64_t cut = m->mesh->num_devices;
  add_cut(m, 1);
  add_cut(m, cut);
  VEC_FOR_EACH(axis, &m->mesh->axes) add_cut(m, cut /= axis->size);
  return NULL;
}

static meshc_error *add_cuts(mesh_builder *m, const hlo_instr *instr,
                             const hlo_annotation *annotation) {
  if (!annotation) return NULL;
  if (annotation->num_devices && annotation->num_devices != m->mesh->num_devices)
    return hlo_error(MESHC_INVALID_INPUT, instr,
                     "this is for %" PRId64 " devices, but the mesh has %" PRId64,
                     annotation->num_devices, m->mesh->num_devices);
  VEC_FOR_EACH(dim, &annotation->dims)
    VEC_FOR_EACH(axis, dim)
      if (!add_cut(m, axis->stride) || !add_cut(m, axis->stride * axis->size))
        return hlo_error(MESHC_UNSUPPORTED, instr,
                         "this divides the devices in a way that does not nest with the mesh's "
                         "axes or the other shardings, which is not supported yet");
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

/* False if a digit would come twice. */
static bool add_digits(const hlo_mesh *mesh, const hlo_sub_axes *axes, hlo_digits *list) {
  VEC_FOR_EACH(axis, axes) {
    for (int digit = 0; digit < mesh->num_digits; digit++) {
      int64_t stride = mesh->digits[digit].stride;
      if (stride < axis->stride || stride >= axis->stride * axis->size) continue;
      if (hlo_digits_set(list) >> digit & 1) return false;
      hlo_digits_add(list, digit);
    }
  }
  return true;
}

static meshc_error *set_shardings(hlo_importer *importer, const hlo_pending *pending) {
  hlo_module *module = importer->module;
  hlo_instr *instr = pending->instr;
  int count = instr->shape->num_leaves;
  if (pending->leaves.count != 1 && pending->leaves.count != count)
    return hlo_error(MESHC_INVALID_INPUT, instr, "%d shardings are given for %d arrays",
                     pending->leaves.count, count);
  const hlo_shape **leaves = ARENA_ARRAY(importer->scratch, const hlo_shape *, count);
  const hlo_sharding **shardings = ARENA_ARRAY(module->arena, const hlo_sharding *, count);
  hlo_shape_leaves(instr->shape, leaves);
  for (int i = 0; i < count; i++) {
    const hlo_annotation *annotation = pending->leaves.at[i % pending->leaves.count];
    if (!annotation) continue;
    int rank = annotation->dims.count;
    hlo_sharding sharding = {rank ? rank : leaves[i]->rank, annotation->open_dims};
    for (int d = 0; d < rank; d++)
      if (!add_digits(&module->mesh, &annotation->dims.at[d], &sharding.dims[d]))
        return hlo_error(MESHC_INVALID_INPUT, instr, "the sharding uses a mesh axis twice");
    shardings[i] = hlo_intern_sharding(module, &sharding);
    instr->shardings = shardings;
  }
  return NULL;
}

meshc_error *hlo_import_shardings(hlo_importer *importer) {
  mesh_builder m = {importer, &importer->module->mesh};
  VEC_FOR_EACH(pending, &importer->pending) TRY(read_attributes(importer, pending));
  TRY(start_mesh(&m));
  VEC_FOR_EACH(pending, &importer->pending) {
    TRY(add_cuts(&m, pending->instr, pending->groups));
    VEC_FOR_EACH(leaf, &pending->leaves) TRY(add_cuts(&m, pending->instr, *leaf));
  }
  finish_mesh(&m);
  VEC_FOR_EACH(pending, &importer->pending) {
    if (pending->groups)
      add_digits(m.mesh, &pending->groups->dims.at[1], &pending->instr->attr.group);
    if (pending->leaves.count) TRY(set_shardings(importer, pending));
  }
  return NULL;
}
