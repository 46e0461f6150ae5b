/* Arithmetic on digits, and shardings in terms of the named axes. */
#include "hlo/mesh.h"

#include <inttypes.h>

#include "base/integers.h"

void hlo_digits_add(hlo_digits *list, int digit) { list->at[list->count++] = (uint8_t)digit; }

hlo_digits hlo_digits_range(const hlo_digits *list, int start, int end) {
  hlo_digits range = {0};
  for (int i = start; i < end; i++) hlo_digits_add(&range, list->at[i]);
  return range;
}

hlo_digits hlo_digits_of_set(hlo_digit_set set) {
  hlo_digits list = {0};
  for (; set; set &= set - 1) hlo_digits_add(&list, __builtin_ctz(set));
  return list;
}

hlo_digit_set hlo_digits_set(const hlo_digits *list) {
  hlo_digit_set set = 0;
  for (int i = 0; i < list->count; i++) set |= 1U << list->at[i];
  return set;
}

int hlo_digits_common_prefix(const hlo_digits *a, const hlo_digits *b) {
  int length = 0;
  while (length < a->count && length < b->count && a->at[length] == b->at[length]) length++;
  return length;
}

bool hlo_digits_equal(const hlo_digits *a, const hlo_digits *b) {
  return memcmp(a, b, sizeof *a) == 0;
}

int64_t hlo_digits_size(const hlo_mesh *mesh, const hlo_digits *list) {
  int64_t size = 1;
  for (int i = 0; i < list->count; i++) size *= mesh->digits[list->at[i]].size;
  return size;
}

int64_t hlo_digits_position(const hlo_mesh *mesh, const hlo_digits *list, int64_t device) {
  int64_t position = 0;
  for (int i = 0; i < list->count; i++) {
    hlo_sub_axis digit = mesh->digits[list->at[i]];
    position = position * digit.size + device / digit.stride % digit.size;
  }
  return position;
}

int64_t hlo_digits_device(const hlo_mesh *mesh, const hlo_digits *list, int64_t position) {
  int64_t device = 0;
  for (int i = list->count - 1; i >= 0; i--) {
    hlo_sub_axis digit = mesh->digits[list->at[i]];
    device += position % digit.size * digit.stride;
    position /= digit.size;
  }
  return device;
}

int hlo_digits_sub_axes(const hlo_mesh *mesh, const hlo_digits *list,
                        hlo_sub_axis out[HLO_MAX_DIGITS]) {
  int count = 0;
  for (int i = 0; i < list->count; i++) {
    hlo_sub_axis digit = mesh->digits[list->at[i]];
    if (i > 0 && list->at[i] == list->at[i - 1] + 1) digit.size *= out[--count].size;
    out[count++] = digit;
  }
  return count;
}

hlo_digit_set hlo_sharding_digits(const hlo_sharding *sharding) {
  hlo_digit_set set = 0;
  for (int d = 0; d < sharding->rank; d++) set |= hlo_digits_set(&sharding->dims[d]);
  return set;
}

bool hlo_sharding_equal(const hlo_sharding *a, const hlo_sharding *b) {
  return a->rank == b->rank && memcmp(a->dims, b->dims, a->rank * sizeof *a->dims) == 0;
}

hlo_dims hlo_shard_dims(const hlo_mesh *mesh, const hlo_sharding *sharding,
                        const hlo_shape *shape) {
  hlo_dims dims = {0};
  for (int d = 0; d < shape->rank; d++)
    hlo_dims_add(&dims, ceil_div(shape->dims[d], hlo_digits_size(mesh, &sharding->dims[d])));
  return dims;
}

int64_t hlo_shard_bytes(const hlo_mesh *mesh, const hlo_sharding *sharding,
                        const hlo_shape *shape) {
  hlo_dims dims = hlo_shard_dims(mesh, sharding, shape);
  return hlo_ints_product(hlo_ints_of(&dims)) * dtype_bytes(shape->type);
}

static void print_axis_name(text *out, const char *name) {
  text_add(out, "'");
  for (; *name; name++) text_printf(out, strchr("'\\", *name) ? "\\%c" : "%c", *name);
  text_add(out, "'");
}

/* Prints the part of each named axis that `span` covers, as 'x' or 'x':(pre_size)size. */
static void print_span(text *out, const hlo_mesh *mesh, hlo_sub_axis span, const char **separator) {
  int64_t top = mesh->num_devices;
  VEC_FOR_EACH(axis, &mesh->axes) {
    int64_t high = min64(top, span.stride * span.size), low = max64(top / axis->size, span.stride);
    if (low < high) {
      text_add(out, *separator);
      *separator = ", ";
      print_axis_name(out, axis->name);
      if (high / low < axis->size)
        text_printf(out, ":(%" PRId64 ")%" PRId64, top / high, high / low);
    }
    top /= axis->size;
  }
}

void hlo_print_sharding(text *out, const hlo_mesh *mesh, const hlo_sharding *sharding) {
  if (!hlo_sharding_digits(sharding) && !sharding->open_dims) {
    text_add(out, "{replicated}");
    return;
  }
  text_add(out, "{mesh[");
  VEC_FOR_EACH(axis, &mesh->axes) {
    if (axis != mesh->axes.at) text_add(out, ",");
    print_axis_name(out, axis->name);
    text_printf(out, "=%" PRId64, axis->size);
  }
  text_add(out, "], [");
  for (int d = 0; d < sharding->rank; d++) {
    text_add(out, d ? ", {" : "{");
    const char *separator = "";
    hlo_sub_axis spans[HLO_MAX_DIGITS];
    int count = hlo_digits_sub_axes(mesh, &sharding->dims[d], spans);
    for (int i = 0; i < count; i++) print_span(out, mesh, spans[i], &separator);
    if (sharding->open_dims >> d & 1) text_printf(out, "%s?", separator);
    text_printf(out, sharding->priorities[d] ? "}p%d" : "}", sharding->priorities[d]);
  }
  text_add(out, "]}");
}
