/* Globs over the names of a module's arguments. * stands for any text and ? for any byte. Nothing
 * else is special, since names such as params['wq'] are full of brackets. */
#pragma once

#include "hlo/ir.h"

/* The numbers of the arguments whose names match or, if none does, whose argN does. It is an error,
 * which lists near names, if there are none. */
meshc_error *globs_select(arena *a, const hlo_module *module, const char *glob, int_vec *out);

/* What is to be done to an argument. Only arguments with equal actions may share a glob. */
typedef struct {
  const char *action; /* NULL to leave it alone. */
  uint64_t bytes;     /* That this would save. At 0 it gets no glob for its own sake. */
} argument_wish;

typedef struct {
  const char *glob, *action;
  uint64_t bytes;
  int_vec arguments; /* For whose sake it is there. */
} wished_glob;

typedef VEC(wished_glob *) wished_glob_vec;

/* A few wide globs that carry out the wishes, one for each argument. Most bytes first. */
wished_glob_vec globs_for_wishes(arena *a, const hlo_module *module, const argument_wish *wishes);
