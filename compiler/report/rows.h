/* The buffers alive at the peak, with those that repeat from layer to layer folded together. */
#pragma once

#include "base/vec.h"
#include "compiler/report/report.h"

typedef struct {
  const Mexe__Report__Buffer *first;
  int count;
  uint64_t bytes;
} report_row;

typedef VEC(report_row *) report_rows;

/* Largest first. */
report_rows report_rows_at_peak(arena *a, const Mexe__Report *report);
