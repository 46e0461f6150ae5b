/* What the text and proto readers share: the checks on shapes and ops, source locations,
 * donations, and turning annotations into shardings once the whole module has been seen. */
#pragma once

#include "hlo/builder.h"
#include "hlo/read.h"
#include "hlo/read/annotation.h"

enum { HLO_MAX_NESTING = 100 }; /* Of tuples, and of computations. */

/* What an instruction says about its sharding. Each part may be missing. */
typedef struct {
  hlo_instr *instr;
  hlo_annotations leaves;
  const char *shardy_text;      /* The frontend attribute xla.sdy.sharding. */
  const char *backend_config;   /* Where a GSPMD constraint lists its open dimensions. */
  const hlo_annotation *groups; /* A collective's, as a grid of groups by members. */
} hlo_pending;

/* A donation in the module's terms: paths into tuples. */
typedef struct {
  file_place place;
  int64_t parameter;
  hlo_ints parameter_path, result_path;
  bool has_result;
} hlo_written_donation;

typedef struct {
  int64_t file_name_id, line;
} hlo_file_location;

typedef struct {
  const hlo_input *input;
  arena *scratch;
  hlo_module *module;

  int64_t num_partitions; /* 0 if the module does not say. */
  bool uses_shardy;
  map shardy_meshes;
  const hlo_annotation *shardy_mesh;
  VEC(hlo_pending) pending;
  VEC(hlo_written_donation) donations;
  int_vec nesting; /* By computation id. */

  /* The stack frame tables, whose ids count from 1. */
  VEC(const char *) file_names;
  VEC(hlo_file_location) file_locations;
  VEC(int64_t) frame_locations;
} hlo_importer;

meshc_error *hlo_read_text(hlo_importer *importer);
meshc_error *hlo_read_proto(hlo_importer *importer);

meshc_error *hlo_import_array_shape(hlo_importer *importer, file_place place, dtype type,
                                    hlo_ints dims, const hlo_shape **out);

/* HLO_NUM_OPS if it is not supported. `target` is a custom call's, and may be NULL. */
hlo_op hlo_import_find_op(const char *opcode, const char *target);
meshc_error *hlo_import_refuse_op(const hlo_instr *instr, const char *opcode, const char *target);

/* Keeps `pending` for hlo_import_shardings, if it says anything. */
void hlo_import_pending(hlo_importer *importer, const hlo_pending *pending);

/* Gives `origin` the file and line of a stack frame, if there is such a frame. */
void hlo_import_frame(const hlo_importer *importer, int64_t frame_id, hlo_origin *origin);

/* Takes one of the module's frontend attributes. */
meshc_error *hlo_import_module_attribute(hlo_importer *importer, file_place place, const char *key,
                                         const char *value);

/* Call when a computation has all its instructions and its root. */
meshc_error *hlo_import_computation(hlo_importer *importer, hlo_computation *computation);

/* Builds the mesh, and sets shardings and groups from `pending` (import_mesh.c). */
meshc_error *hlo_import_shardings(hlo_importer *importer);
