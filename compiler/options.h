/* The compile options. */
#pragma once

#include "hlo/mesh.h"
#include "meshc/compiler.h"

typedef struct {
  enum { SIZE_DEFAULT, SIZE_NONE, SIZE_SMALLEST, SIZE_GIVEN } kind;
  int64_t bytes;
} size_option;

/* A zeroed one has the defaults. */
struct meshc_options {
  arena arena;
  const char *target, *dump_directory;
  size_option limit, reserve;
  unsigned forbidden_moves; /* A bit for each fit_kind. */
  hlo_axes mesh;
  meshc_progress_fn *progress;
  void *progress_context;
};

void options_report_progress(const meshc_options *options, const char *stage);
