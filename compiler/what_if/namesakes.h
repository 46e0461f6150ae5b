/* Finds the arguments of an executable that another program's arguments and results stand for. */
#pragma once

#include "hlo/ir.h"
#include "proto/executable.pb-c.h"

typedef VEC(const Mexe__Tensor *) tensor_vec;

typedef struct {
  arena *arena;
  map by_name, by_path;
} namesakes;

namesakes namesakes_in(arena *a, const Mexe__Executable *executable);

/* NULL if none has that name. */
const Mexe__Tensor *namesakes_of_argument(const namesakes *n, const char *name);

/* Those with the result's dimensions and path, or else with that path less its first step. A path
 * is what follows a name's first word, and must not be empty: result[0]['w'] stands for
 * params['w'], but result[0] not for x. NULL if there are none. */
const tensor_vec *namesakes_of_result(const namesakes *n, const char *name, const hlo_shape *shape);
