/* The memory report, in its forms. Each is made from the report's message alone, so a module, the
 * executable compiled from it and its JSON all give the same one. A message that was read from a
 * file may hold any figures, so nothing here trusts an index. */
#pragma once

#include <stdbool.h>

#include "base/text.h"
#include "proto/report.pb-c.h"

enum { REPORT_NUM_KINDS = MEXE__REPORT__KIND__PACKING + 1 };

static inline bool report_has_limit(const Mexe__Report *report) {
  return report->limit_case == MEXE__REPORT__LIMIT_LIMIT_BYTES;
}

static inline bool report_is_over(const Mexe__Report *report) {
  return report_has_limit(report) && report->peak_bytes > report->limit_bytes;
}

static inline bool report_has_host_limit(const Mexe__Report *report) {
  return report->host_limit_case == MEXE__REPORT__HOST_LIMIT_HOST_LIMIT_BYTES;
}

/* Only what the program itself puts on the host can be. */
static inline bool report_is_over_on_host(const Mexe__Report *report) {
  return report_has_host_limit(report) && report->host_bytes > report->host_limit_bytes;
}

/* On the device. */
static inline bool report_is_alive(const Mexe__Report__Buffer *buffer, uint32_t step) {
  if (buffer->space == MEXE__REPORT__SPACE__HOST) return false;
  return buffer->space != MEXE__REPORT__SPACE__TEMP ||
         (buffer->first_step <= step && step <= buffer->last_step);
}

/* "saved activations" */
const char *report_kind_name(Mexe__Report__Kind kind);

/* MESHC_DOES_NOT_FIT, with what is in the way, if either limit is broken (messages.c). */
meshc_error *report_check_fit(const Mexe__Report *report, arena *scratch);

/* One line, with its place, that is safe to print (messages.c). */
const char *report_warning_text(arena *a, const Mexe__Report__Warning *warning);

/* For a report's `against` (compare.c). */
Mexe__Report__Comparison *report_compare(arena *a, const Mexe__Report *report,
                                         const Mexe__Report *other, const char *other_name);

void report_write_text(text *out, const Mexe__Report *report);
void report_write_json(text *out, const Mexe__Report *report);

/* `chars` ends in a NUL. */
bool report_looks_like_json(const char *chars);
meshc_error *report_read_json(arena *a, const char *name, const char *chars, size_t size,
                              Mexe__Report **out);
