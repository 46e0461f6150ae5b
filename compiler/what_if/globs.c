/* Matches globs, finds the names that a mistyped one was meant for, and makes globs up. */
#include "compiler/what_if/globs.h"

#include <ctype.h>

#include "base/integers.h"
#include "base/ranking.h"

enum { NEAR_NAMES = 5, LONGEST_NAME = 256 /* Longer ones get no globs made up. */ };
static const char CUTS[] = "[./_";

static int count_of(const hlo_module *module, glob_side side) {
  return side == GLOB_RESULTS ? module->entry->root->num_operands : module->entry->parameters.count;
}

static const char *numbered(arena *a, glob_side side, int index) {
  return arena_printf(a, "%s%d", side == GLOB_RESULTS ? "out" : "arg", index);
}

const char *globs_name(arena *a, const hlo_module *module, glob_side side, int index) {
  const char *name = side == GLOB_RESULTS ? hlo_result_name(module, index)
                                          : hlo_argument_name(module->entry->parameters.at[index]);
  return name ? name : numbered(a, side, index);
}

/* Only the latest star is ever worth going back to. */
static bool matches(const char *glob, const char *name) {
  const char *after_star = NULL, *retry = NULL;
  while (*name) {
    if (*glob == '*')
      after_star = ++glob, retry = name;
    else if (*glob == *name || *glob == '?')
      glob++, name++;
    else if (after_star)
      glob = after_star, name = ++retry;
    else
      return false;
  }
  return !glob[strspn(glob, "*")];
}

/* The fewest edits that make the glob, without its stars, a part of the name. */
static int distance(arena *a, const char *glob, const char *name) {
  int length = (int)strlen(name), *costs = ARENA_ARRAY(a, int, length + 1);
  for (; *glob; glob++) {
    int diagonal = costs[0];
    costs[0] += *glob != '*';
    for (int i = 1; i <= length; i++) {
      int above = costs[i];
      bool is_same =
          *glob == '?' || tolower((unsigned char)*glob) == tolower((unsigned char)name[i - 1]);
      costs[i] = (int)(*glob == '*' ? min64(above, costs[i - 1])
                                    : min64(diagonal + !is_same, min64(above, costs[i - 1]) + 1));
      diagonal = above;
    }
  }
  int least = costs[0];
  for (int i = 1; i <= length; i++) least = (int)min64(least, costs[i]);
  return least;
}

static meshc_error *refuse(arena *a, const hlo_module *module, const char *glob, glob_side last) {
  typedef struct {
    const char *name;
    uint64_t nearness;
  } candidate;
  VEC(candidate *) all = {0};
  for (glob_side side = GLOB_ARGUMENTS; side <= last; side++)
    for (int i = 0; i < count_of(module, side); i++) {
      const char *name = globs_name(a, module, side, i);
      VEC_PUSH(
          a, &all,
          ARENA_COPY(a, candidate, (&(candidate){name, INT32_MAX - distance(a, glob, name)}), 1));
    }
  RANK_BY(a, all.at, all.count, nearness);
  text names = {a};
  text_add(&names, all.count ? " The nearest are:" : " The module has none.");
  for (int i = 0; i < all.count && i < NEAR_NAMES; i++)
    text_printf(&names, "\n    %s", text_printable(a, all.at[i]->name));
  return error_new(MESHC_INVALID_OPTION, "no %sargument's whole name matches \"%s\".%s",
                   last == GLOB_RESULTS ? "result's or " : "", glob, names.chars);
}

meshc_error *globs_select(arena *a, const hlo_module *module, const char *glob, glob_side last,
                          glob_matches *out) {
  for (glob_side side = GLOB_ARGUMENTS; side <= last; side++)
    for (int by_number = 0; by_number < 2; by_number++) {
      *out = (glob_matches){side};
      for (int i = 0; i < count_of(module, side); i++)
        if (matches(glob, by_number ? numbered(a, side, i) : globs_name(a, module, side, i)))
          VEC_PUSH(a, &out->members, i);
      if (out->members.count) return NULL;
    }
  return refuse(a, module, glob, last);
}

typedef struct {
  wished_glob wished;
  int matched;
  bool is_spoilt; /* By a name with another action. */
} pattern;

typedef VEC(pattern *) pattern_vec;

static void add_pattern(arena *a, map *known, const char *glob, const char *action,
                        pattern_vec *own) {
  void **slot = map_slot(a, known, glob, strlen(glob));
  if (!*slot) *slot = ARENA_COPY(a, pattern, (&(pattern){{glob, action}}), 1);
  pattern *p = *slot;
  p->matched++;
  p->is_spoilt |= !action || !p->wished.action || strcmp(action, p->wished.action) != 0;
  VEC_PUSH(a, own, p);
}

/* The name itself, its heads and tails that are cut at punctuation, its first head with each
 * tail, and each head with its last tail. Every name that matches one of these has it among its
 * own, so no glob need be tried against all names. */
static pattern_vec patterns_of(arena *a, map *known, const char *name, const char *action) {
  pattern_vec own = {0};
  add_pattern(a, known, name, action, &own);
  add_pattern(a, known, "*", action, &own);
  int first_head = (int)strcspn(name, CUTS) + 1;
  int length = (int)strlen(name), last_tail = length;
  while (last_tail > 0 && (!name[last_tail] || !strchr(CUTS, name[last_tail]))) last_tail--;
  for (int i = 0; i < length; i++) {
    if (!strchr(CUTS, name[i])) continue;
    if (i >= first_head && first_head + length - i <= LONGEST_NAME)
      add_pattern(a, known, arena_printf(a, "%.*s*%s", first_head, name, name + i), action, &own);
    if (i >= first_head && i < last_tail && i + length - last_tail < LONGEST_NAME)
      add_pattern(a, known, arena_printf(a, "%.*s*%s", i + 1, name, name + last_tail), action,
                  &own);
    if (length - i <= LONGEST_NAME)
      add_pattern(a, known, arena_printf(a, "*%s", name + i), action, &own);
    if (i < LONGEST_NAME)
      add_pattern(a, known, arena_printf(a, "%.*s*", i + 1, name), action, &own);
  }
  return own;
}

static bool is_head(const pattern *p) { return *p->wished.glob != '*'; }

static bool has_inner_star(const pattern *p) {
  const char *star = strchr(p->wished.glob, '*');
  return is_head(p) && star && star[1];
}

/* Best is one that is in use already, then a wide one, then one that names a whole subtree. */
static bool is_better(const pattern *a, const pattern *b) {
  if (!a->wished.bytes != !b->wished.bytes) return a->wished.bytes;
  if (a->matched != b->matched || a->matched == 1) return a->matched > b->matched;
  if (has_inner_star(a) != has_inner_star(b)) return has_inner_star(b);
  if (is_head(a) != is_head(b)) return is_head(a) && b->wished.glob[1];
  return strlen(a->wished.glob) < strlen(b->wished.glob);
}

wished_glob_vec globs_for_wishes(arena *a, const hlo_module *module, glob_side side,
                                 const glob_wish *wishes) {
  int count = count_of(module, side);
  map known = {0};
  for (int i = 0; side == GLOB_RESULTS && i < count_of(module, GLOB_ARGUMENTS); i++)
    patterns_of(a, &known, globs_name(a, module, GLOB_ARGUMENTS, i), NULL);
  pattern_vec *patterns = ARENA_ARRAY(a, pattern_vec, count);
  for (int i = 0; i < count; i++)
    patterns[i] = patterns_of(a, &known, globs_name(a, module, side, i), wishes[i].action);
  wished_glob_vec globs = {0};
  for (int i = 0; i < count; i++) {
    if (!wishes[i].action || !wishes[i].bytes) continue;
    const char *name = globs_name(a, module, side, i);
    pattern *best = NULL;
    if (!strpbrk(name, "*?") && strcmp(name, text_printable(a, name)) == 0)
      VEC_FOR_EACH(p, &patterns[i])
        if (!(*p)->is_spoilt && (!best || is_better(*p, best))) best = *p;
    if (!best)
      best = ARENA_COPY(a, pattern, (&(pattern){{numbered(a, side, i), wishes[i].action}}), 1);
    if (!best->wished.bytes) VEC_PUSH(a, &globs, &best->wished);
    best->wished.bytes += wishes[i].bytes;
    VEC_PUSH(a, &best->wished.members, i);
  }
  RANK_BY(a, globs.at, globs.count, bytes);
  return globs;
}
