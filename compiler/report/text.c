/* The report for a terminal, section by section. */
#include <inttypes.h>

#include "base/map.h"
#include "compiler/report/choice.h"
#include "compiler/report/layout.h"
#include "compiler/report/rows.h"
#include "proto/message.h"

enum {
  MARGIN = 14,
  MAX_RESIDENT_ROWS = 4,
  MAX_TEMPORARY_ROWS = 5,
  MAX_FINDINGS = 5,
  MAX_GROUPINGS = 4,
  MAX_LINES = 3,
  MAX_MOVES = 4,
  MAX_CHANGES = 10,
  BAR_WIDTH = 40,
};

static void write_more(text *out, size_t count, size_t shown) {
  if (count > shown)
    layout_paragraph(out, MARGIN, "", "and %zu more, in the JSON and HTML reports", count - shown);
}

static void write_verdict(text *out, const Mexe__Report *report) {
  arena *a = out->arena;
  uint64_t devices = 1, peak = report->peak_bytes, limit = report->limit_bytes;
  text axes = {a};
  MESSAGE_FOR_EACH(axis, report, mesh) {
    devices *= axis->size;
    text_printf(&axes, "%s%s=%u", axes.length ? ", " : " (", axis->name, axis->size);
  }
  text_add(&axes, axes.length ? ")" : "");
  layout_paragraph(out, 0, "", "%s on %" PRIu64 " x %s%s", report->name, devices, report->target,
                   axes.chars);
  if (!report_has_limit(report))
    text_printf(out, "\nPeak: %s on each device, with no limit set.\n", layout_bytes(a, peak));
  else if (peak <= limit)
    text_printf(out, "\nFits: %s of %s on each device, with %s to spare.\n", layout_bytes(a, peak),
                layout_bytes(a, limit), layout_bytes(a, limit - peak));
  else
    text_printf(out, "\nDoes not fit: %s of %s on each device, %s over.\n", layout_bytes(a, peak),
                layout_bytes(a, limit), layout_bytes(a, peak - limit));
  if (report_has_host_limit(report))
    text_printf(out, "%s: %s of %s for each device.\n",
                report_is_over_on_host(report) ? "Does not fit on the host" : "On the host",
                layout_bytes(a, report->host_bytes), layout_bytes(a, report->host_limit_bytes));
  else if (report->host_bytes)
    text_printf(out, "On the host: %s for each device.\n", layout_bytes(a, report->host_bytes));
}

static void write_kinds(text *out, const Mexe__Report *report) {
  static const char bar[BAR_WIDTH + 1] = "########################################";
  arena *a = out->arena;
  layout_rows rows = {0};
  MESSAGE_FOR_EACH(share, report, kinds) {
    if (!share->bytes || share->bytes > report->peak_bytes) continue;
    double part = (double)share->bytes / (double)report->peak_bytes;
    VEC_PUSH(a, &rows,
             (layout_row){{layout_bytes(a, share->bytes), report_kind_name(share->kind),
                           arena_printf(a, "%.0f%%", 100 * part),
                           arena_strndup(a, bar, (size_t)(BAR_WIDTH * part + 0.5))}});
  }
  text_add(out, "\n");
  layout_table(out, &rows, "rlrl");
  if (report->reserve_bytes)
    layout_paragraph(out, MARGIN, layout_bytes(a, report->reserve_bytes),
                     "apart from these, the reserve: an estimate for the context, code and NCCL");
}

/* "step 12 (dot, model.py:40, backward)" */
static const char *step_text(arena *a, const Mexe__Report *report, uint32_t number) {
  if (number >= report->n_schedule) return arena_printf(a, "step %u", number);
  const Mexe__Report__Step *step = report->schedule[number];
  return arena_printf(a, "step %u (%s%s%s%s)", number, step->is_backward ? "backward " : "",
                      step->op, *step->source_file ? " at " : "",
                      layout_source(a, step->source_file, step->source_line));
}

static const char *why_alive(arena *a, const Mexe__Report *report,
                             const Mexe__Report__Buffer *buffer) {
  uint32_t peak = report->peak_step;
  size_t next = 0;
  while (next < buffer->n_uses &&
         (buffer->uses[next] < peak || buffer->uses[next] == buffer->first_step))
    next++;
  const char *made = buffer->first_step == peak ? "at the peak"
                                                : arena_printf(a, "at step %u", buffer->first_step);
  if (next == buffer->n_uses)
    return arena_printf(
        a, "made %s, %s", made,
        buffer->last_step > peak ? "needed again in the loop's next trip" : "for that step alone");
  if (buffer->uses[next] == peak) return arena_printf(a, "made %s, in use at the peak", made);
  return arena_printf(a, "made %s, next needed at %s", made,
                      step_text(a, report, buffer->uses[next]));
}

static void write_row(text *out, const Mexe__Report *report, const report_row *row) {
  arena *a = out->arena;
  const Mexe__Report__Buffer *buffer = row->first;
  bool is_made = buffer->space == MEXE__REPORT__SPACE__TEMP;
  bool is_named =
      !is_made || buffer->kind == MEXE__REPORT__KIND__GATHERED_WEIGHTS || !*buffer->op_name;
  layout_paragraph(
      out, MARGIN, layout_bytes(a, row->bytes), "%s: %s%s%s%s", report_kind_name(buffer->kind),
      layout_source(a, buffer->source_file, buffer->source_line), *buffer->source_file ? "  " : "",
      layout_name(a, is_named ? buffer->name : buffer->op_name),
      !is_made && row->count > 1 ? " and the like" : "");
  const char *count = arena_printf(a, "%d x", row->count);
  bool is_split = false;
  MESSAGE_FOR_EACH(split, buffer, tiling) is_split |= split->n_axes > 0;
  if (*buffer->global_shape && !is_split && !buffer->pieces)
    layout_paragraph(out, MARGIN, count, "%s, whole on each device", buffer->global_shape);
  else if (!*buffer->global_shape)
    layout_paragraph(out, MARGIN, count, "%s", *buffer->shape ? buffer->shape : buffer->op);
  else
    layout_paragraph(
        out, MARGIN, count, "%s, %s of %s as %s", buffer->shape,
        buffer->pieces ? arena_printf(a, "1/%" PRIu64 " of a shard", buffer->pieces) : "a shard",
        buffer->global_shape, buffer->sharding);
  if (is_made) layout_paragraph(out, MARGIN, "", "%s", why_alive(a, report, buffer));
}

static void write_largest(text *out, const Mexe__Report *report) {
  report_rows rows = report_rows_at_peak(out->arena, report);
  if (!rows.count) return;
  text_add(out, "\n");
  layout_paragraph(out, 0, "", "Largest at the peak, which is %s:",
                   step_text(out->arena, report, report->peak_step));
  text_add(out, "\n");
  int room[] = {MAX_RESIDENT_ROWS, MAX_TEMPORARY_ROWS};
  map shown_kinds = {0};
  VEC_FOR_EACH(row, &rows) {
    const Mexe__Report__Buffer *buffer = (*row)->first;
    if ((*row)->bytes < rows.at[0]->bytes / 100) break;
    void **shown = map_slot(out->arena, &shown_kinds, &buffer->kind, sizeof buffer->kind);
    bool has_room = room[buffer->space == MEXE__REPORT__SPACE__TEMP]-- > 0;
    /* Rows of one kind must not crowd out another kind that is about as large. */
    if (!has_room && (*shown || (*row)->bytes < rows.at[0]->bytes / 4)) continue;
    *shown = *row;
    write_row(out, report, *row);
  }
}

static void write_host(text *out, const Mexe__Report *report) {
  if (!report->host_bytes) return;
  arena *a = out->arena;
  uint64_t held[REPORT_NUM_KINDS] = {0};
  MESSAGE_FOR_EACH(buffer, report, buffers)
  if (buffer->space == MEXE__REPORT__SPACE__HOST && strcmp(buffer->host_role, "temp") != 0 &&
      (unsigned)buffer->kind < REPORT_NUM_KINDS)
    held[buffer->kind] += buffer->bytes;
  layout_rows rows = {0};
  for (int kind = 0; kind < REPORT_NUM_KINDS; kind++)
    if (held[kind])
      VEC_PUSH(a, &rows, (layout_row){{layout_bytes(a, held[kind]), report_kind_name(kind)}});
  if (report->host_arena_bytes)
    VEC_PUSH(a, &rows,
             (layout_row){{layout_bytes(a, report->host_arena_bytes), "temporaries, at the most"}});
  text_printf(out, "\nIn pinned host memory, with %zu of the arguments and %zu of the results:\n\n",
              report->n_host_arguments, report->n_host_results);
  layout_table(out, &rows, "rl");
}

static void write_traffic(text *out, const Mexe__Report *report) {
  arena *a = out->arena;
  layout_rows rows = {0};
  for (size_t i = 0; i < report->n_traffic && i < MAX_GROUPINGS; i++) {
    const Mexe__Report__Traffic *traffic = report->traffic[i];
    for (size_t n = 0; n < traffic->n_lines && n < MAX_LINES; n++) {
      const Mexe__Report__Traffic__Line *line = traffic->lines[n];
      if (n && line->bytes < report->wire_bytes / 50) break;
      VEC_PUSH(a, &rows,
               (layout_row){{n ? "" : layout_bytes(a, traffic->bytes), n ? "" : traffic->axes,
                             layout_bytes(a, line->bytes),
                             arena_printf(a, "%" PRIu64 " x", line->count), line->op, line->shape,
                             layout_source(a, line->source_file, line->source_line)}});
    }
  }
  if (rows.count) text_add(out, "\nSent in a run, by mesh axis, with the main causes:\n\n");
  layout_table(out, &rows, "rlrrlll");
  write_more(out, report->n_traffic, MAX_GROUPINGS);
}

static void write_time(text *out, const Mexe__Report *report) {
  arena *a = out->arena;
  text_printf(out, "\nA run takes an estimated %s",
              layout_duration(a, (double)report->step_nanoseconds));
  if (report->wire_bytes || report->host_bytes)
    text_printf(out, ", of which %s is communication that nothing hides",
                layout_duration(a, (double)report->exposed_nanoseconds));
  text_printf(out, ".\nIn one run each device sends %s, and its matmuls take %.3g FLOP.\n",
              layout_bytes(a, report->wire_bytes), (double)report->flops);
  if (report->host_bytes)
    text_printf(out, "It copies %s to the host, and %s from it.\n",
                layout_bytes(a, report->to_host_bytes), layout_bytes(a, report->to_device_bytes));
}

static void write_moves(text *out, const Mexe__Report *report) {
  if (!report->n_moves) return;
  arena *a = out->arena;
  layout_rows rows = {0};
  for (size_t i = 0; i < report->n_moves && i < MAX_MOVES; i++) {
    const Mexe__Report__Move *move = report->moves[i];
    VEC_PUSH(a, &rows,
             (layout_row){
                 {layout_bytes(a, move->saved_bytes),
                  layout_duration_change(a, (double)move->added_nanoseconds),
                  arena_printf(a, "%u x", move->count),
                  move->pieces ? arena_printf(a, "%s in %" PRIu64, move->kind, move->pieces)
                               : move->kind,
                  move->shape, move->op, layout_source(a, move->source_file, move->source_line)}});
  }
  text_printf(out,
              "\nMoves made, from a peak of %s, with estimates of what each saves and costs:\n\n",
              layout_bytes(a, report->unfitted_peak_bytes));
  layout_table(out, &rows, "rrrllll");
  write_more(out, report->n_moves, MAX_MOVES);
}

static void write_findings(text *out, const Mexe__Report *report) {
  arena *a = out->arena;
  if (report->n_findings) text_add(out, "\nFindings:\n\n");
  for (size_t i = 0; i < report->n_findings && i < MAX_FINDINGS; i++) {
    const Mexe__Report__Finding *finding = report->findings[i];
    layout_paragraph(out, MARGIN, layout_bytes(a, finding->bytes), "%s%s%s %s",
                     layout_source(a, finding->source_file, finding->source_line),
                     *finding->source_file ? ": " : "", finding->message, finding->advice);
  }
  write_more(out, report->n_findings, MAX_FINDINGS);
}

/* A command is never wrapped, so that it can be pasted. */
static void write_cures(text *out, const Mexe__Report *report) {
  arena *a = out->arena;
  if (report->n_cures) text_add(out, "\nCures that were tried, with the peak that each gave:\n\n");
  MESSAGE_FOR_EACH(cure, report, cures) {
    layout_paragraph(out, MARGIN, layout_bytes(a, cure->peak_bytes),
                     "%s%s. A run takes an estimated %s.",
                     !cure->limit_case ? ""
                     : cure->fits      ? "Fits: "
                                       : "Over: ",
                     cure->description, layout_duration(a, (double)cure->step_nanoseconds));
    text_printf(out, "%*s%s\n", MARGIN, "", text_printable(a, cure->command));
  }
}

static layout_row change_row(arena *a, uint64_t other, uint64_t own, const char *what) {
  return (layout_row){
      {layout_bytes_change(a, other, own), layout_bytes(a, other), layout_bytes(a, own), what}};
}

static void write_comparison(text *out, const Mexe__Report *report) {
  arena *a = out->arena;
  const Mexe__Report__Comparison *other = report->against;
  layout_rows rows = {0};
  VEC_PUSH(a, &rows, (layout_row){{"change", "there", "here"}});
  VEC_PUSH(a, &rows, change_row(a, other->peak_bytes, report->peak_bytes, "the peak"));
  MESSAGE_FOR_EACH(share, other, kinds)
  if (share->bytes != share->other_bytes)
    VEC_PUSH(a, &rows,
             change_row(a, share->other_bytes, share->bytes,
                        arena_printf(a, "  %s", report_kind_name(share->kind))));
  VEC_PUSH(a, &rows, change_row(a, other->wire_bytes, report->wire_bytes, "sent in a run"));
  double before = (double)other->step_nanoseconds, after = (double)report->step_nanoseconds;
  VEC_PUSH(a, &rows,
           (layout_row){{before == after ? "same" : layout_duration_change(a, after - before),
                         layout_duration(a, before), layout_duration(a, after),
                         "a run's estimated time"}});
  text_printf(out, "\nAgainst %s:\n\n", text_printable(a, other->name));
  layout_table(out, &rows, "rrrl");
  rows.count = 0;
  for (size_t i = 0; i < other->n_lines && i < MAX_CHANGES; i++) {
    const Mexe__Report__Comparison__Line *line = other->lines[i];
    VEC_PUSH(a, &rows,
             change_row(a, line->other_bytes, line->bytes,
                        layout_source(a, line->source_file, line->source_line)));
    VEC_LAST(&rows).cells[4] = line->op;
  }
  text_add(out, rows.count ? "\nAt the peak, by source line:\n\n"
                           : "\nNo source line's bytes at the peak differ.\n");
  layout_table(out, &rows, "rrrll");
  write_more(out, other->n_lines, MAX_CHANGES);
}

void report_write_text(text *out, const Mexe__Report *report) {
  write_verdict(out, report);
  if (report->against) {
    write_comparison(out, report);
  } else {
    write_kinds(out, report);
    write_largest(out, report);
    write_host(out, report);
    write_traffic(out, report);
    write_moves(out, report);
    write_time(out, report);
    report_write_choice(out, report);
  }
  write_findings(out, report);
  write_cures(out, report);
}
