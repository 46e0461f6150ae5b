/* Splits PTX text into words (dots included), strings and single punctuation marks. */
#include <ctype.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "tests/gpusim/ptx/parser.h"

void *ptx_grow(void *array, int count, size_t element_size) {
  bool is_full = !(count & (count - 1)); /* Capacities are powers of two. */
  char *grown = is_full ? realloc(array, (count ? 2 * count : 1) * element_size) : array;
  if (!grown) abort();
  memset(grown + count * element_size, 0, element_size);
  return grown;
}

void ptx_reject(const ptx_parser *p, const char *format, ...) {
  char *message = p->failure->message;
  int used = sprintf(message, "PTX line %d: ", p->line);
  va_list args;
  va_start(args, format);
  vsnprintf(message + used, sizeof p->failure->message - used, format, args);
  va_end(args);
  longjmp(p->failure->escape, 1);
}

static bool in_word(char c) { return isalnum((unsigned char)c) || (c && strchr("_$%.", c)); }

ptx_token ptx_next(ptx_parser *p) {
  ptx_token previous = p->token;
  const char *start = previous.start + previous.length;
  for (;;) {
    if (start[0] == '/' && start[1] == '/') start = strchrnul(start, '\n');
    if (!isspace((unsigned char)*start)) break;
    p->line += *start++ == '\n';
  }
  const char *end = start;
  while (in_word(*end)) end++;
  if (*start == '"') end = strchrnul(start + 1, '"');
  if (*end && (end == start || *start == '"')) end++;
  p->token = (ptx_token){start, (int)(end - start)};
  return previous;
}

bool ptx_same(ptx_token a, ptx_token b) {
  return a.length == b.length && !memcmp(a.start, b.start, a.length);
}

bool ptx_is(ptx_token token, const char *text) {
  return ptx_same(token, (ptx_token){text, (int)strlen(text)});
}

bool ptx_accept(ptx_parser *p, const char *text) {
  if (!ptx_is(p->token, text)) return false;
  ptx_next(p);
  return true;
}

void ptx_expect(ptx_parser *p, const char *text) {
  if (!ptx_accept(p, text))
    ptx_reject(p, "expected '%s', found '%.*s'", text, p->token.length, p->token.start);
}

bool ptx_at_number(const ptx_parser *p) {
  return isdigit((unsigned char)*p->token.start) || *p->token.start == '-';
}

uint64_t ptx_number(ptx_parser *p) {
  bool negative = ptx_accept(p, "-");
  ptx_token token = ptx_next(p);
  bool is_float = token.length > 2 && token.start[0] == '0' && strchr("fFdD", token.start[1]);
  char *end;
  uint64_t value = is_float ? strtoull(token.start + 2, &end, 16) : strtoull(token.start, &end, 0);
  if (!token.length || end + (*end == 'U') != token.start + token.length)
    ptx_reject(p, "'%.*s' is not a number", token.length, token.start);
  return negative ? -value : value;
}
