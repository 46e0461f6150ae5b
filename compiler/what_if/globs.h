/* Globs over the names of a module's arguments and results. * stands for any text and ? for any
 * byte. Nothing else is special, since names such as params['wq'] are full of brackets. */
#pragma once

#include "hlo/ir.h"

typedef enum { GLOB_ARGUMENTS, GLOB_RESULTS } glob_side;

/* A result that has no name goes by outN. */
const char *globs_name(arena *a, const hlo_module *module, glob_side side, int index);

typedef struct {
  glob_side side;
  int_vec members;
} glob_matches;

/* The arguments whose names match or, if none does, whose argN does; failing that, and if `last`
 * allows, the results by name or outN. It is an error, which lists near names, if there are none.
 */
meshc_error *globs_select(arena *a, const hlo_module *module, const char *glob, glob_side last,
                          glob_matches *out);

/* What is to be done to an argument or a result. Only those with equal actions may share a glob. */
typedef struct {
  const char *action; /* NULL to leave it alone. */
  uint64_t bytes;     /* That this would save. At 0 it gets no glob for its own sake. */
} glob_wish;

typedef struct {
  const char *glob, *action;
  uint64_t bytes;
  int_vec members; /* For whose sake it is there. */
} wished_glob;

typedef VEC(wished_glob *) wished_glob_vec;

/* A few wide globs that carry out the wishes, one for each member of that side. Most bytes first.
 * Those for results match no argument. */
wished_glob_vec globs_for_wishes(arena *a, const hlo_module *module, glob_side side,
                                 const glob_wish *wishes);
