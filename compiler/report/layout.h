/* Setting text for a terminal. Whatever passes through here has been made safe to print. */
#pragma once

#include "base/text.h"
#include "base/vec.h"

/* These return strings in `a`. */
const char *layout_bytes(arena *a, uint64_t bytes);
const char *layout_duration(arena *a, double nanoseconds);

/* "+1.50 GiB", "-20 ms" */
const char *layout_bytes_change(arena *a, uint64_t from, uint64_t to);
const char *layout_duration_change(arena *a, double nanoseconds);

/* The end of a long name, which says the most. */
const char *layout_name(arena *a, const char *name);

/* "model.py:12", or "" without a file. */
const char *layout_source(arena *a, const char *file, uint32_t line);

/* `label` on the right of a margin of `indent` columns, then the words, wrapped. */
PRINTF_LIKE(4)
void layout_paragraph(text *out, int indent, const char *label, const char *format, ...);

enum { LAYOUT_MAX_COLUMNS = 8 };

typedef struct {
  const char *cells[LAYOUT_MAX_COLUMNS];
} layout_row;

typedef VEC(layout_row) layout_rows;

/* `alignment` has an l or an r for each column. */
void layout_table(text *out, const layout_rows *rows, const char *alignment);
