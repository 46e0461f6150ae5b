/* Building strings. */
#include "base/text.h"

#include <inttypes.h>
#include <stdio.h>
#include <string.h>

/* Returns where `size` more bytes, and a NUL, can be written. */
static char *make_room(text *t, size_t size) {
  if (t->length + size >= t->capacity) {
    t->capacity = 2 * (t->length + size) + 64;
    char *larger = arena_alloc(t->arena, t->capacity, 1);
    if (t->length) memcpy(larger, t->chars, t->length);
    t->chars = larger;
  }
  return t->chars + t->length;
}

void text_add_bytes(text *t, const void *bytes, size_t size) {
  char *end = make_room(t, size);
  if (size) memcpy(end, bytes, size);
  end[size] = '\0';
  t->length += size;
}

void text_add(text *t, const char *string) { text_add_bytes(t, string, strlen(string)); }

void text_printf(text *t, const char *format, ...) {
  va_list arguments;
  va_start(arguments, format);
  size_t size = (size_t)vsnprintf(NULL, 0, format, arguments);
  va_end(arguments);
  char *end = make_room(t, size);
  va_start(arguments, format);
  t->length += vsnprintf(end, size + 1, format, arguments);
  va_end(arguments);
}

bytes_text format_bytes(int64_t bytes) {
  static const char *const units[] = {"KiB", "MiB", "GiB", "TiB", "PiB", "EiB"};
  bytes_text result;
  if (bytes < 1024) {
    (void)snprintf(result.chars, sizeof result.chars, "%" PRId64 " B", bytes);
    return result;
  }
  int unit = 0;
  double scaled = (double)bytes / 1024;
  for (; scaled >= 1024; unit++) scaled /= 1024;
  /* In whole hundredths, because "%f" would follow the caller's locale. */
  int hundredths = (int)(scaled * 100 + 0.5);
  (void)snprintf(result.chars, sizeof result.chars, "%d.%02d %s", hundredths / 100,
                 hundredths % 100, units[unit]);
  return result;
}
