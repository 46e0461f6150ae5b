/* Arguments and results that are unreduced, or on a mesh with its devices in another order. */
#include "hlo/read/import.h"

static meshc_error *find_holders(hlo_importer *importer, const hlo_annotation *annotation,
                                 const int64_t **out) {
  hlo_ints ids = annotation->device_ids;
  hlo_annotation listed = {annotation->place, .grid.devices = ids};
  listed.grid.dims = (hlo_ints){1, &importer->module->mesh.num_devices};
  TRY(hlo_check_grid(importer->scratch, &listed));
  *out = ARENA_COPY(importer->module->arena, int64_t, ids.at, ids.count);
  return NULL;
}

/* A signature with tuples in it has none. */
static meshc_error *find_spreads(hlo_importer *importer, hlo_instr *const *values, int count,
                                 const hlo_spread **out) {
  hlo_spread *spreads = ARENA_ARRAY(importer->module->arena, hlo_spread, count);
  for (int i = 0; i < count; i++) {
    const hlo_annotation *annotation = hlo_import_annotation_of(importer, values[i]);
    if (hlo_is_tuple(values[i]->shape)) return NULL;
    if (!annotation) continue;
    spreads[i].unreduced = hlo_import_digit_set(&importer->module->mesh, &annotation->unreduced);
    if (annotation->device_ids.count > 1)
      TRY(find_holders(importer, annotation, &spreads[i].holders));
  }
  *out = spreads;
  return NULL;
}

meshc_error *hlo_import_spreads(hlo_importer *importer) {
  hlo_module *module = importer->module;
  const hlo_instr_vec *parameters = &module->entry->parameters;
  hlo_instr *root = module->entry->root;
  TRY(find_spreads(importer, parameters->at, parameters->count, &module->argument_spreads));
  return root->op == HLO_TUPLE
             ? find_spreads(importer, root->operands, root->num_operands, &module->result_spreads)
             : find_spreads(importer, &root, 1, &module->result_spreads);
}
