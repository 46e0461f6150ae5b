/* The names that an argument answers to. JAX calls one "params['h'][0]['w']", where a checkpoint
 * says "h.0.w". */
#include "runtime/executable.h"

/* Each bracket begins a part, and a part loses its quotes. */
static const char *dotted_form(arena *a, const char *name) {
  char *dotted = arena_strdup(a, name), *end = dotted;
  for (const char *c = name; *c; c++) {
    if (*c == '[' && end > dotted) *end++ = '.';
    if (!strchr("[]'\"", *c)) *end++ = *c;
  }
  *end = '\0';
  return dotted;
}

/* The forms, in order of precedence. NULL if the argument has no such name. */
enum { KEY, OWN, RESULT, DOTTED, WITHIN_PARAMETER, NUM_FORMS };

static const char *name_in_form(meshc_executable *exe, const meshc_tensor *argument, int form) {
  const char *inner = argument->name + strcspn(argument->name, "[.");
  switch (form) {
    case KEY: return argument->key;
    case OWN: return argument->name;
    case RESULT: return argument->alias < 0 ? NULL : exe->results[argument->alias].key;
    case DOTTED: return dotted_form(&exe->arena, argument->name);
    default: return *inner ? dotted_form(&exe->arena, inner + (*inner == '.')) : NULL;
  }
}

typedef struct {
  const meshc_tensor *argument;
  int form;
} claim;

void executable_name_arguments(meshc_executable *exe) {
  for (int form = 0; form < NUM_FORMS; form++) {
    for (int i = 0; i < exe->num_arguments; i++) {
      const char *name = name_in_form(exe, &exe->arguments[i], form);
      if (!name) continue;
      claim **slot = (claim **)map_slot(&exe->arena, &exe->arguments_by_name, name, strlen(name));
      if (!*slot)
        *slot = ARENA_COPY(&exe->arena, claim, (&(claim){&exe->arguments[i], form}), 1);
      else if ((*slot)->form == form)
        (*slot)->argument = NULL;
    }
  }
}

static const claim *claim_on(const meshc_executable *exe, const char *name) {
  return map_get(&exe->arguments_by_name, name, strlen(name));
}

int meshc_executable_find_argument(const meshc_executable *executable, const char *name) {
  const claim *found = claim_on(executable, name);
  return found && found->argument ? (int)(found->argument - executable->arguments) : -1;
}

int executable_name_precedence(const meshc_executable *exe, const char *name) {
  const claim *found = claim_on(exe, name);
  return found ? NUM_FORMS - found->form : 0;
}
