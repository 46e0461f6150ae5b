/* Sets two reports side by side, each at its own peak. */
#include "base/map.h"
#include "base/ranking.h"
#include "base/vec.h"
#include "compiler/report/report.h"
#include "proto/message.h"

typedef struct {
  const Mexe__Report__Buffer *largest;
  uint64_t bytes[2]; /* Ours, and the other's. */
  uint64_t change;
} line_tally;

typedef struct {
  arena *arena;
  map by_place;
  VEC(line_tally *) lines;
} comparer;

/* Two checkouts seldom have the same path. */
static const char *file_of(const Mexe__Report__Buffer *buffer) {
  const char *slash = strrchr(buffer->source_file, '/');
  return slash ? slash + 1 : buffer->source_file;
}

/* What has no line, as an argument has none, goes by its kind. */
static const char *label_of(const Mexe__Report__Buffer *buffer) {
  return *buffer->source_file ? buffer->op : report_kind_name(buffer->kind);
}

static void add_lines(comparer *c, const Mexe__Report *report, int side) {
  MESSAGE_FOR_EACH(buffer, report, buffers) {
    if (!report_is_alive(buffer, report->peak_step)) continue;
    const char *key = *buffer->source_file
                          ? arena_printf(c->arena, "%u %s", buffer->source_line, file_of(buffer))
                          : label_of(buffer);
    void **slot = map_slot(c->arena, &c->by_place, key, strlen(key));
    if (!*slot) {
      *slot = ARENA_COPY(c->arena, line_tally, &(line_tally){buffer}, 1);
      VEC_PUSH(c->arena, &c->lines, *slot);
    }
    line_tally *line = *slot;
    if (buffer->bytes > line->largest->bytes) line->largest = buffer;
    line->bytes[side] += buffer->bytes;
    line->change = line->bytes[0] > line->bytes[1] ? line->bytes[0] - line->bytes[1]
                                                   : line->bytes[1] - line->bytes[0];
  }
}

/* An edit shifts the lines below it. A line that went is taken to be one that came, if the same op
 * makes the same bytes on both. */
static void cancel_shifted_lines(comparer *c) {
  map unpaired = {0};
  VEC_FOR_EACH(each, &c->lines) {
    line_tally *line = *each;
    if (line->bytes[0] && line->bytes[1]) continue;
    const Mexe__Report__Buffer *buffer = line->largest;
    const char *key = arena_printf(c->arena, "%s %s %s %ju", file_of(buffer), label_of(buffer),
                                   buffer->shape, (uintmax_t)line->change);
    void **slot = map_slot(c->arena, &unpaired, key, strlen(key));
    if (!*slot) *slot = ARENA_NEW(c->arena, __typeof__(c->lines));
    __typeof__(c->lines) *ours = *slot; /* All of ours come before any that only the other has. */
    if (line->bytes[0])
      VEC_PUSH(c->arena, ours, line);
    else if (ours->count)
      line->change = VEC_POP(ours)->change = 0;
  }
}

static uint64_t bytes_of_kind(const Mexe__Report *report, Mexe__Report__Kind kind) {
  MESSAGE_FOR_EACH(share, report, kinds)
  if (share->kind == kind) return share->bytes;
  return 0;
}

Mexe__Report__Comparison *report_compare(arena *a, const Mexe__Report *report,
                                         const Mexe__Report *other, const char *other_name) {
  Mexe__Report__Comparison *made =
      MESSAGE_NEW(a, Mexe__Report__Comparison, mexe__report__comparison);
  made->name = message_string(other_name);
  made->peak_bytes = other->peak_bytes;
  made->wire_bytes = other->wire_bytes;
  made->flops = other->flops;
  made->step_nanoseconds = other->step_nanoseconds;
  for (int kind = 0; kind < REPORT_NUM_KINDS; kind++) {
    Mexe__Report__Comparison__Share *share =
        MESSAGE_APPEND(a, made, kinds, mexe__report__comparison__share);
    share->kind = kind;
    share->bytes = bytes_of_kind(report, kind);
    share->other_bytes = bytes_of_kind(other, kind);
  }
  comparer c = {a};
  add_lines(&c, report, 0);
  add_lines(&c, other, 1);
  cancel_shifted_lines(&c);
  RANK_BY(a, c.lines.at, c.lines.count, change);
  for (int i = 0; i < c.lines.count && c.lines.at[i]->change; i++) {
    const line_tally *tally = c.lines.at[i];
    Mexe__Report__Comparison__Line *line =
        MESSAGE_APPEND(a, made, lines, mexe__report__comparison__line);
    line->source_file = tally->largest->source_file;
    line->source_line = tally->largest->source_line;
    line->op = message_string(label_of(tally->largest));
    line->bytes = tally->bytes[0];
    line->other_bytes = tally->bytes[1];
  }
  return made;
}
