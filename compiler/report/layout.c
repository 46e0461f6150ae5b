/* Sizes, times, names, paragraphs and tables. */
#include "compiler/report/layout.h"

#include <math.h>
#include <stdbool.h>

#include "base/integers.h"

enum { WIDTH = 100, LONGEST_NAME = 48, FIRST_COLUMN = 12 };

const char *layout_bytes(arena *a, uint64_t bytes) {
  return arena_strdup(a, format_bytes((int64_t)(bytes & INT64_MAX)).chars);
}

const char *layout_duration(arena *a, double nanoseconds) {
  static const char *const units[] = {"ns", "us", "ms", "s"};
  int unit = 0;
  for (; unit < 3 && fabs(nanoseconds) >= 999.5; unit++) nanoseconds /= 1000;
  return arena_printf(a, fabs(nanoseconds) < 999.5 ? "%.3g %s" : "%.0f %s", nanoseconds,
                      units[unit]);
}

const char *layout_bytes_change(arena *a, uint64_t from, uint64_t to) {
  if (from == to) return "same";
  return arena_printf(a, "%c%s", to > from ? '+' : '-',
                      layout_bytes(a, to > from ? to - from : from - to));
}

const char *layout_duration_change(arena *a, double nanoseconds) {
  return arena_printf(a, "%s%s", nanoseconds < 0 ? "" : "+", layout_duration(a, nanoseconds));
}

static bool continues_character(char byte) { return (byte & 0xc0) == 0x80; }

static int columns_of(const char *chars, size_t length) {
  int columns = 0;
  for (size_t i = 0; i < length; i++) columns += !continues_character(chars[i]);
  return columns;
}

const char *layout_name(arena *a, const char *name) {
  size_t length = strlen(name);
  if (length <= LONGEST_NAME) return text_printable(a, name);
  const char *tail = name + length - (LONGEST_NAME - 3);
  while (continues_character(*tail)) tail++;
  return arena_printf(a, "...%s", text_printable(a, tail));
}

const char *layout_source(arena *a, const char *file, uint32_t line) {
  static const char installed[] = "-packages/"; /* Where Python keeps a package says nothing. */
  const char *package = strstr(file, installed);
  if (package) file = package + strlen(installed);
  return *file ? arena_printf(a, "%s:%u", layout_name(a, file), line) : "";
}

void layout_paragraph(text *out, int indent, const char *label, const char *format, ...) {
  va_list arguments;
  va_start(arguments, format);
  const char *words = text_printable(out->arena, arena_vprintf(out->arena, format, arguments));
  va_end(arguments);
  if (indent) text_printf(out, "%*s  ", indent - 2, label);
  for (int column = indent; *words;) {
    size_t gap = strspn(words, " "), length = gap + strcspn(words + gap, " ");
    if (length == gap) break;
    if (column > indent && column + columns_of(words, length) > WIDTH) {
      text_printf(out, "\n%*s", column = indent, "");
      words += gap, length -= gap;
    }
    text_add_bytes(out, words, length);
    column += columns_of(words, length);
    words += length;
  }
  text_add(out, "\n");
}

void layout_table(text *out, const layout_rows *rows, const char *alignment) {
  int widths[LAYOUT_MAX_COLUMNS] = {FIRST_COLUMN};
  VEC_FOR_EACH(row, rows) {
    for (int c = 0; alignment[c]; c++) {
      row->cells[c] = text_printable(out->arena, row->cells[c] ? row->cells[c] : "");
      widths[c] = (int)max64(widths[c], columns_of(row->cells[c], strlen(row->cells[c])));
    }
  }
  VEC_FOR_EACH(row, rows) {
    int owed = 0; /* Spaces are written only before more text. */
    for (int c = 0; alignment[c]; c++) {
      const char *cell = row->cells[c];
      int spare = widths[c] - columns_of(cell, strlen(cell)),
          before = alignment[c] == 'r' ? spare : 0;
      if (*cell) text_printf(out, "%*s%s", owed + before, "", cell);
      owed = (*cell ? spare - before : owed + spare) + 2;
    }
    text_add(out, "\n");
  }
}
