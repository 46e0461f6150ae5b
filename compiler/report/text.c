/* The report for people: the verdict, the peak's parts, then the largest buffers alive at the peak.
 */
#include <inttypes.h>
#include <math.h>
#include <stdbool.h>
#include <stdlib.h>

#include "base/integers.h"
#include "base/map.h"
#include "base/vec.h"
#include "compiler/report/report.h"

enum { MAX_ROWS = 12, MAX_MOVES = 8, MAX_LABEL = 40 };

/* Buffers that one source line makes in one shape, as each layer of a model does. */
typedef struct {
  const Mexe__Report__Buffer *first;
  int number, count;
  int64_t bytes;
} row;

static bytes_text size_of(uint64_t bytes) { return format_bytes((int64_t)bytes); }

/* A module's names must not be able to steer the terminal. */
static const char *printable(arena *a, const char *string) {
  unsigned char *copy = (unsigned char *)arena_strdup(a, string);
  for (unsigned char *c = copy; *c; c++) {
    if (c[0] == 0xc2 && c[1] >= 0x80 && c[1] < 0xa0) c[0] = c[1] = '?'; /* The C1 controls. */
    if (*c < ' ' || *c == 0x7f) *c = '?';
  }
  return (const char *)copy;
}

/* The end of a long name says the most. */
static const char *shortened(arena *a, const char *name) {
  size_t length = strlen(name);
  if (length <= MAX_LABEL) return printable(a, name);
  const char *tail = name + length - (MAX_LABEL - 3);
  while ((*tail & 0xc0) == 0x80) tail++;
  return arena_printf(a, "...%s", printable(a, tail));
}

static void write_heading(text *out, const Mexe__Executable *executable) {
  const Mexe__Mesh *mesh = executable->mesh;
  uint64_t devices = 1;
  for (size_t i = 0; i < mesh->n_axes; i++) devices *= mesh->axes[i]->size;
  text_printf(out, "%s on %" PRIu64 " x %s", printable(out->arena, executable->name), devices,
              printable(out->arena, executable->target->name));
  for (size_t i = 0; i < mesh->n_axes; i++)
    text_printf(out, "%s%s=%u", i ? ", " : " (", printable(out->arena, mesh->axes[i]->name),
                mesh->axes[i]->size);
  text_add(out, mesh->n_axes ? ")\n\n" : "\n\n");
}

static void write_verdict(text *out, const Mexe__Report *report) {
  uint64_t peak = report_peak_bytes(report), limit = report->limit_bytes;
  if (!report->has_limit)
    text_printf(out, "Peak: %s on each device, with no limit set.\n\n", size_of(peak).chars);
  else if (peak <= limit)
    text_printf(out, "Fits: %s of %s on each device, with %s to spare.\n\n", size_of(peak).chars,
                size_of(limit).chars, size_of(limit - peak).chars);
  else
    text_printf(out, "Does not fit: %s of %s on each device, %s over.\n\n", size_of(peak).chars,
                size_of(limit).chars, size_of(peak - limit).chars);
}

static void write_part(text *out, const char *name, uint64_t bytes, const char *remark) {
  text_printf(out, "  %-14s%12s%s%s\n", name, size_of(bytes).chars, *remark ? "  " : "", remark);
}

static void write_parts(text *out, const Mexe__Executable *executable, report_fullest fullest) {
  const Mexe__Report *report = executable->report;
  arena *a = out->arena;
  write_part(out, "arguments", report->argument_bytes,
             report->alias_bytes
                 ? arena_printf(a, "of which results reuse %s", size_of(report->alias_bytes).chars)
                 : "");
  write_part(out, "other results", report->output_bytes - report->alias_bytes, "");
  write_part(
      out, "temporaries", fullest.live_bytes,
      report->steps ? arena_printf(a, "alive at step %u of %u", fullest.step, report->steps) : "");
  write_part(out, "packing loss", executable->arena_bytes - fullest.live_bytes, "");
  write_part(out, "constants", report->temp_bytes - executable->arena_bytes, "");
  write_part(out, "peak", report_peak_bytes(report), "");
  if (report->reserve_bytes)
    write_part(out, "reserve", report->reserve_bytes,
               "outside the plan, estimated: context, code and NCCL");
}

static int compare_rows(const void *a, const void *b) {
  const row *x = *(row *const *)a, *y = *(row *const *)b;
  return x->bytes != y->bytes ? compare64(y->bytes, x->bytes) : x->number - y->number;
}

typedef VEC(row *) row_vec;

static row_vec rows_alive_at(arena *a, const Mexe__Report *report, uint32_t step) {
  row_vec rows = {0};
  map known = {0};
  for (size_t i = 0; i < report->n_buffers; i++) {
    const Mexe__Report__Buffer *buffer = report->buffers[i];
    if (!buffer->bytes || buffer->first_step > step || buffer->last_step < step) continue;
    const char *key = arena_printf(a, "%d %s %s %u %s", buffer->space, buffer->op, buffer->shape,
                                   buffer->source_line, buffer->source_file);
    void **slot = map_slot(a, &known, key, strlen(key));
    if (!*slot) {
      *slot = ARENA_COPY(a, row, (&(row){buffer, rows.count}), 1);
      VEC_PUSH(a, &rows, *slot);
    }
    row *own = *slot;
    own->count++;
    own->bytes = saturating_add(own->bytes, (int64_t)(buffer->bytes & INT64_MAX));
  }
  if (rows.count) qsort((void *)rows.at, rows.count, sizeof(row *), compare_rows);
  return rows;
}

/* A row of a table. The first columns are figures, which line up on the right. */
enum { MAX_COLUMNS = 8 };
typedef const char *cells[MAX_COLUMNS];

static void write_table(text *out, cells *rows, int count, int figures) {
  int widths[MAX_COLUMNS] = {12};
  for (int i = 0; i < count; i++)
    for (int c = 0; rows[i][c]; c++) widths[c] = (int)max64(widths[c], (int64_t)strlen(rows[i][c]));
  for (int i = 0; i < count; i++) {
    for (int c = 0; rows[i][c]; c++)
      text_printf(out, "%s%*s", c ? "  " : "", c < figures ? widths[c] : -widths[c], rows[i][c]);
    while (out->chars[out->length - 1] == ' ') out->length--;
    text_add(out, "\n");
  }
}

static const char *source_of(arena *a, const char *file, uint32_t line) {
  return *file ? arena_printf(a, "%s:%u", shortened(a, file), line) : "";
}

static void write_largest(text *out, const Mexe__Report *report, uint32_t step) {
  arena *a = out->arena;
  row_vec rows = rows_alive_at(a, report, step);
  int count = (int)min64(rows.count, MAX_ROWS);
  cells table[MAX_ROWS];
  for (int i = 0; i < count; i++) {
    const Mexe__Report__Buffer *buffer = rows.at[i]->first;
    bool is_made = buffer->space == MEXE__REPORT__SPACE__TEMP;
    cells own = {arena_strdup(a, format_bytes(rows.at[i]->bytes).chars),
                 arena_printf(a, "%d x", rows.at[i]->count),
                 printable(a, buffer->shape),
                 is_made ? printable(a, buffer->op) : report_space_name(buffer->space),
                 source_of(a, buffer->source_file, buffer->source_line),
                 shortened(a, is_made && *buffer->op_name ? buffer->op_name : buffer->name)};
    memcpy((void *)table[i], (const void *)own, sizeof own);
  }
  if (count) text_add(out, "\nLargest at the peak, by shard shape and source line:\n\n");
  write_table(out, table, count, 2);
}

static const char *duration(arena *a, double nanoseconds, const char *sign) {
  static const char *const units[] = {"ns", "us", "ms", "s"};
  int unit = 0;
  for (; unit < 3 && fabs(nanoseconds) >= 999.5; unit++) nanoseconds /= 1000;
  return arena_printf(a, "%s%.3g %s", nanoseconds < 0 ? "" : sign, nanoseconds, units[unit]);
}

static void write_moves(text *out, const Mexe__Report *report) {
  if (!report->n_moves) return;
  arena *a = out->arena;
  int count = (int)min64((int64_t)report->n_moves, MAX_MOVES);
  cells table[MAX_MOVES];
  for (int i = 0; i < count; i++) {
    const Mexe__Report__Move *move = report->moves[i];
    const char *kind = printable(a, move->kind);
    cells own = {arena_strdup(a, size_of(move->saved_bytes).chars),
                 duration(a, (double)move->added_nanoseconds, "+"),
                 arena_printf(a, "%u x", move->count),
                 move->pieces ? arena_printf(a, "%s in %" PRIu64, kind, move->pieces) : kind,
                 printable(a, move->shape),
                 printable(a, move->op),
                 source_of(a, move->source_file, move->source_line)};
    memcpy((void *)table[i], (const void *)own, sizeof own);
  }
  text_printf(out,
              "\nMoves made, from a peak of %s, with estimates of what each saves and costs:\n\n",
              size_of(report->unfitted_bytes).chars);
  write_table(out, table, count, 3);
  if (report->n_moves > MAX_MOVES)
    text_printf(out, "  and %zu smaller kinds, which the JSON report lists\n",
                report->n_moves - MAX_MOVES);
}

/* For a plan that does not fit. */
static const char *obstacle(arena *a, const Mexe__Report *report) {
  uint64_t fixed = report->argument_bytes + report->output_bytes - report->alias_bytes;
  if (fixed > report->limit_bytes)
    return arena_printf(
        a, "Arguments and results alone take %s: shard them further, or donate more of them.",
        size_of(fixed).chars);
  report_fullest fullest = report_find_fullest(a, report);
  row_vec rows = rows_alive_at(a, report, fullest.step);
  VEC_FOR_EACH(each, &rows) {
    const Mexe__Report__Buffer *buffer = (*each)->first;
    if (buffer->space != MEXE__REPORT__SPACE__TEMP &&
        buffer->space != MEXE__REPORT__SPACE__CONSTANT)
      continue;
    return arena_printf(a,
                        "Arguments and results leave %s, and no move shrinks the rest below "
                        "%s.\nIts largest part is %s: %d x %s %s%s%s.",
                        size_of(report->limit_bytes - fixed).chars,
                        size_of(report->temp_bytes).chars, format_bytes((*each)->bytes).chars,
                        (*each)->count, printable(a, buffer->shape), printable(a, buffer->op),
                        *buffer->source_file ? " from " : "",
                        source_of(a, buffer->source_file, buffer->source_line));
  }
  return "";
}

meshc_error *report_check_fit(const Mexe__Report *report, arena *scratch) {
  uint64_t peak = report_peak_bytes(report), limit = report->limit_bytes;
  if (!report->has_limit || peak <= limit) return NULL;
  return error_new(MESHC_DOES_NOT_FIT,
                   "the program does not fit: the smallest plan found needs %s (%" PRIu64
                   " bytes) on each device, which is %s over the limit of %s.\n%s",
                   size_of(peak).chars, peak, size_of(peak - limit).chars, size_of(limit).chars,
                   obstacle(scratch, report));
}

const char *report_warning_text(arena *a, const Mexe__Report__Warning *warning) {
  text line = {a};
  text_add(&line, warning->source_file);
  if (warning->source_line) text_printf(&line, ":%u", warning->source_line);
  text_printf(&line, ": %s", warning->message);
  if (warning->count > 1) text_printf(&line, " (%u times)", warning->count);
  return printable(a, line.chars);
}

void report_write_text(text *out, const Mexe__Executable *executable) {
  const Mexe__Report *report = executable->report;
  report_fullest fullest = report_find_fullest(out->arena, report);
  write_heading(out, executable);
  write_verdict(out, report);
  write_parts(out, executable, fullest);
  write_largest(out, report, fullest.step);
  write_moves(out, report);
  text_printf(out, "\nA run takes an estimated %s",
              duration(out->arena, (double)report->step_nanoseconds, ""));
  if (report->wire_bytes)
    text_printf(out, ", of which %s is communication that nothing hides",
                duration(out->arena, (double)report->exposed_nanoseconds, ""));
  text_printf(out, ".\nIn one run each device sends %s, and its matmuls take %.3g FLOP.\n",
              size_of(report->wire_bytes).chars, (double)report->flops);
}
