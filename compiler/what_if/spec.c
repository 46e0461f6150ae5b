/* Prints and parses a sharding as a list with an entry for each dimension: None, an axis, or a
 * tuple of axes. A part of an axis is written as in Shardy, x:(pre_size)size. */
#include "compiler/what_if/spec.h"

#include <stdlib.h>

static const char punctuation[] = "[](){},:'\" \t";

static bool needs_quotes(const char *name) {
  return strpbrk(name, punctuation) || strcmp(name, "None") == 0;
}

static const char *entries(arena *a, const hlo_mesh *mesh, const hlo_sharding *sharding,
                           bool quotes_all) {
  text out = {a};
  text_add(&out, "");
  for (int d = 0; d < sharding->rank; d++) {
    hlo_axis_part parts[HLO_MAX_DIGITS];
    int count = hlo_digits_axis_parts(mesh, &sharding->dims[d], parts);
    text_printf(&out, "%s%s", d ? ", " : "", count == 0 ? "None" : count > 1 ? "(" : "");
    for (int i = 0; i < count; i++) {
      if (i) text_add(&out, ", ");
      hlo_print_axis_part(&out, &parts[i], quotes_all || needs_quotes(parts[i].axis->name));
    }
    if (count > 1) text_add(&out, ")");
  }
  return out.chars;
}

const char *spec_string(arena *a, const hlo_mesh *mesh, const hlo_sharding *sharding) {
  return arena_printf(a, "[%s]", entries(a, mesh, sharding, false));
}

const char *spec_python_string(arena *a, const hlo_mesh *mesh, const hlo_sharding *sharding) {
  return arena_printf(a, "P(%s)", entries(a, mesh, sharding, true));
}

typedef struct {
  arena *scratch;
  const hlo_mesh *mesh;
  const char *at;
  hlo_digit_set used;
} parser;

static char peek(parser *p) { return *(p->at += strspn(p->at, " \t")); }

static bool accept(parser *p, const char *word) {
  bool is_there = peek(p) && strncmp(p->at, word, strlen(word)) == 0;
  if (is_there) p->at += strlen(word);
  return is_there;
}

static meshc_error *expected(const parser *p, const char *what) {
  return error_new(MESHC_INVALID_OPTION, "expected %s %s%s%s", what,
                   *p->at ? "at \"" : "at the end", p->at, *p->at ? "\"" : "");
}

/* What closes the list that opens here, or NULL if none does. */
static const char *open_list(parser *p) {
  return accept(p, "[") ? "]" : accept(p, "(") ? ")" : accept(p, "{") ? "}" : NULL;
}

/* NULL for None, or nothing at all. */
static const char *parse_name(parser *p) {
  char quote = peek(p);
  text name = {p->scratch};
  if (quote != '\'' && quote != '"') {
    text_add_bytes(&name, p->at, strcspn(p->at, punctuation));
    p->at += name.length;
    return name.length && strcmp(name.chars, "None") != 0 ? name.chars : NULL;
  }
  for (p->at++; *p->at && *p->at != quote; p->at++) {
    p->at += p->at[0] == '\\' && p->at[1];
    text_add_bytes(&name, p->at, 1);
  }
  p->at += *p->at == quote;
  return name.chars;
}

static int64_t parse_size(parser *p) {
  char *end;
  int64_t size = strtoll(p->at, &end, 10);
  p->at = end;
  return size >= 1 && size <= HLO_MAX_DEVICES ? size : 0;
}

static meshc_error *parse_axis(parser *p, hlo_digits *digits) {
  const char *name = parse_name(p);
  if (!name) return NULL;
  const hlo_axes *axes = &p->mesh->axes;
  const hlo_axis *axis = hlo_find_axis(axes, name);
  if (!axis && !axes->count)
    return error_new(MESHC_INVALID_OPTION, "the module has no mesh: give one, as --mesh %s=8",
                     name);
  if (!axis)
    return error_new(MESHC_INVALID_OPTION, "there is no axis \"%s\"; the mesh is %s", name,
                     hlo_axes_string(p->scratch, axes));
  hlo_sub_axis span = {1, axis->size};
  for (const hlo_axis *minor = axis + 1; minor <= &VEC_LAST(axes); minor++)
    span.stride *= minor->size;
  if (accept(p, ":(")) {
    int64_t before = parse_size(p), size = accept(p, ")") ? parse_size(p) : 0;
    if (!before || !size || axis->size % (before * size))
      return error_new(MESHC_INVALID_OPTION, "the axis \"%s\" has no such part", name);
    span = (hlo_sub_axis){span.stride * (axis->size / before / size), size};
  }
  if (hlo_digits_add_sub_axis(p->mesh, span, &p->used, digits)) return NULL;
  return error_new(MESHC_INVALID_OPTION,
                   "the axis \"%s\" is used twice, or cut in a way that the module's is not", name);
}

static meshc_error *parse_entry(parser *p, hlo_digits *digits) {
  const char *closer = open_list(p);
  do TRY(parse_axis(p, digits));
  while (closer && accept(p, ","));
  return !closer || accept(p, closer) ? NULL : expected(p, closer);
}

meshc_error *spec_parse(arena *scratch, const hlo_mesh *mesh, const char *spec, hlo_sharding *out) {
  parser p = {scratch, mesh, spec};
  *out = (hlo_sharding){0};
  if (!accept(&p, "PartitionSpec")) accept(&p, "P");
  const char *closer = open_list(&p);
  if (!closer) return expected(&p, "a list such as [data, None]");
  while (!accept(&p, closer)) {
    if (out->rank == HLO_MAX_RANK) return expected(&p, closer);
    TRY(parse_entry(&p, &out->dims[out->rank++]));
    if (!accept(&p, ",") && peek(&p) != *closer)
      return expected(&p, arena_printf(scratch, "a comma or %s", closer));
  }
  return peek(&p) ? expected(&p, "nothing more") : NULL;
}
