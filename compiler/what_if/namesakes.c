/* Indexes an executable's arguments by name, and by path and dimensions. */
#include "compiler/what_if/namesakes.h"

static const char *next_step(const char *name) { return name + strcspn(name, "[."); }

/* A quoted key may hold dots and brackets. */
static const char *after_first_step(const char *path) {
  if (!*path) return path;
  const char *end = strncmp(path, "['", 2) == 0 ? strstr(path + 2, "']") : NULL;
  return next_step(end ? end : path + 1);
}

static text key_of(arena *a, const char *path, hlo_ints dims) {
  text key = {a};
  for (int d = 0; d < dims.count; d++) text_printf(&key, "%lld,", (long long)dims.at[d]);
  text_add(&key, path);
  return key;
}

namesakes namesakes_in(arena *a, const Mexe__Executable *executable) {
  namesakes n = {a};
  for (size_t i = 0; i < executable->n_arguments; i++) {
    Mexe__Tensor *tensor = executable->arguments[i];
    *map_slot(a, &n.by_name, tensor->name, strlen(tensor->name)) = tensor;
    const char *path = next_step(tensor->name);
    if (!*path || tensor->n_sharding != tensor->n_dims) continue;
    text key = key_of(a, path, (hlo_ints){(int)tensor->n_dims, tensor->dims});
    tensor_vec **alike = (tensor_vec **)map_slot(a, &n.by_path, key.chars, key.length);
    if (!*alike) *alike = ARENA_NEW(a, tensor_vec);
    VEC_PUSH(a, *alike, tensor);
  }
  return n;
}

const Mexe__Tensor *namesakes_of_argument(const namesakes *n, const char *name) {
  return map_get(&n->by_name, name, strlen(name));
}

static const tensor_vec *at_path(const namesakes *n, const char *path, const hlo_shape *shape) {
  if (!*path) return NULL;
  text key = key_of(n->arena, path, hlo_shape_dims(shape));
  return map_get(&n->by_path, key.chars, key.length);
}

const tensor_vec *namesakes_of_result(const namesakes *n, const char *name,
                                      const hlo_shape *shape) {
  const char *path = next_step(name);
  const tensor_vec *found = at_path(n, path, shape);
  return found ? found : at_path(n, after_first_step(path), shape);
}
