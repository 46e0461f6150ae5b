/* Buffers share a row if they have one kind, shape, sharding, op and source line. */
#include "compiler/report/rows.h"

#include "base/integers.h"
#include "base/map.h"
#include "base/ranking.h"
#include "proto/message.h"

const char *report_kind_name(Mexe__Report__Kind kind) {
  static const char *const names[REPORT_NUM_KINDS] = {
      [MEXE__REPORT__KIND__WEIGHTS] = "weights",
      [MEXE__REPORT__KIND__STATE] = "optimizer and other state",
      [MEXE__REPORT__KIND__INPUTS] = "inputs",
      [MEXE__REPORT__KIND__RESULTS] = "results",
      [MEXE__REPORT__KIND__GRADIENTS] = "gradients",
      [MEXE__REPORT__KIND__ACTIVATIONS] = "saved activations",
      [MEXE__REPORT__KIND__GATHERED_WEIGHTS] = "gathered or cast weights",
      [MEXE__REPORT__KIND__TEMPORARIES] = "temporaries",
      [MEXE__REPORT__KIND__COLLECTIVES] = "collective buffers",
      [MEXE__REPORT__KIND__CONSTANTS] = "constants",
      [MEXE__REPORT__KIND__PADDING] = "padding",
      [MEXE__REPORT__KIND__PACKING] = "packing loss"};
  return (unsigned)kind < REPORT_NUM_KINDS ? names[kind] : "other";
}

report_rows report_rows_at_peak(arena *a, const Mexe__Report *report) {
  report_rows rows = {0};
  map known = {0};
  MESSAGE_FOR_EACH(buffer, report, buffers) {
    if (!buffer->bytes || !report_is_alive(buffer, report->peak_step)) continue;
    const char *key = arena_printf(a, "%d %s %s %s %u %s", buffer->kind, buffer->op, buffer->shape,
                                   buffer->sharding, buffer->source_line, buffer->source_file);
    void **slot = map_slot(a, &known, key, strlen(key));
    if (!*slot) {
      *slot = ARENA_COPY(a, report_row, &(report_row){buffer}, 1);
      VEC_PUSH(a, &rows, *slot);
    }
    report_row *row = *slot;
    row->count++;
    row->bytes += buffer->bytes;
  }
  RANK_BY(a, rows.at, rows.count, bytes);
  return rows;
}
