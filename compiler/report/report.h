/* The memory report. It is made from the executable's message alone, so a module and the executable
 * compiled from it give the same one. */
#pragma once

#include "base/text.h"
#include "proto/executable.pb-c.h"

int64_t report_peak_bytes(const Mexe__Report *report);

/* The step at which the most temporary bytes are alive. */
typedef struct {
  uint32_t step;
  int64_t live_bytes;
} report_fullest;

report_fullest report_find_fullest(arena *scratch, const Mexe__Report *report);

const char *report_space_name(Mexe__Report__Space space);

/* MESHC_DOES_NOT_FIT, with what is in the way, if the peak is over the limit. */
meshc_error *report_check_fit(const Mexe__Report *report, arena *scratch);

/* One line, with its place, that is safe to print. */
const char *report_warning_text(arena *a, const Mexe__Report__Warning *warning);

void report_write_text(text *out, const Mexe__Executable *executable);
meshc_error *report_write_json(text *out, const Mexe__Executable *executable);
