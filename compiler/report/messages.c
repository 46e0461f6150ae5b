/* What the report says on standard error: that the plan does not fit, and its warnings. */
#include <inttypes.h>

#include "compiler/report/layout.h"
#include "compiler/report/rows.h"

/* Donating saves at most the results that have memory of their own. */
static const char *remedies_besides_splitting(const Mexe__Report *report) {
  uint64_t excess = report->peak_bytes - report->temp_bytes - report->limit_bytes;
  if (report->output_bytes - report->alias_bytes >= excess) return ", or donate more of them";
  return report->host_limit_bytes ? "" : ", or offload some with --host-limit";
}

static void add_obstacle(text *out, const Mexe__Report *report) {
  arena *a = out->arena;
  uint64_t fixed = report->peak_bytes - report->temp_bytes;
  if (fixed > report->limit_bytes) {
    text_printf(out, "\nArguments and results alone take %s: %s%s.", layout_bytes(a, fixed),
                report->choice && report->choice->n_flags
                    ? "--auto-shard has split those that it may, so use more devices"
                    : "split them further (in_shardings and out_shardings in JAX, mark_sharding in "
                      "PyTorch)",
                remedies_besides_splitting(report));
    return;
  }
  report_rows rows = report_rows_at_peak(a, report);
  VEC_FOR_EACH(row, &rows) {
    const Mexe__Report__Buffer *buffer = (*row)->first;
    if (buffer->space != MEXE__REPORT__SPACE__TEMP &&
        buffer->space != MEXE__REPORT__SPACE__CONSTANT)
      continue;
    text_printf(out,
                "\nArguments and results leave %s, and no move shrinks the rest below %s."
                "\nIts largest part is %s: %d x %s %s%s%s.",
                layout_bytes(a, report->limit_bytes - fixed), layout_bytes(a, report->temp_bytes),
                layout_bytes(a, (*row)->bytes), (*row)->count, text_printable(a, buffer->shape),
                text_printable(a, buffer->op), *buffer->source_file ? " from " : "",
                layout_source(a, buffer->source_file, buffer->source_line));
    return;
  }
}

meshc_error *report_check_fit(const Mexe__Report *report, arena *scratch) {
  if (report_is_over_on_host(report))
    return error_new(MESHC_DOES_NOT_FIT,
                     "the program does not fit: what it must keep in pinned host memory takes %s "
                     "(%" PRIu64 " bytes) for each device, which is over the host limit of %s.",
                     layout_bytes(scratch, report->host_bytes), report->host_bytes,
                     layout_bytes(scratch, report->host_limit_bytes));
  if (!report_is_over(report)) return NULL;
  uint64_t peak = report->peak_bytes, limit = report->limit_bytes;
  text out = {scratch};
  text_printf(&out,
              "the program does not fit: the smallest plan found needs %s (%" PRIu64
              " bytes) on each device, which is %s over the limit of %s.",
              layout_bytes(scratch, peak), peak, layout_bytes(scratch, peak - limit),
              layout_bytes(scratch, limit));
  add_obstacle(&out, report);
  if (report->n_cures && report->cures[0]->fits)
    text_printf(&out, "\nThis was tried, and fits in %s: %s.\n  %s",
                layout_bytes(scratch, report->cures[0]->peak_bytes),
                text_printable(scratch, report->cures[0]->description),
                text_printable(scratch, report->cures[0]->command));
  return error_new(MESHC_DOES_NOT_FIT, "%s", out.chars);
}

const char *report_warning_text(arena *a, const Mexe__Report__Warning *warning) {
  text line = {a};
  text_add(&line, warning->source_file);
  if (warning->source_line) text_printf(&line, ":%u", warning->source_line);
  text_printf(&line, ": %s", warning->message);
  if (warning->count > 1) text_printf(&line, " (%u times)", warning->count);
  return text_printable(a, line.chars);
}
