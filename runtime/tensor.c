/* Arguments and results: their descriptions, and moving one between its global form on the host and
 * its shards. Only a small window of each shard is ever on the host. */
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>

#include "base/integers.h"
#include "runtime/executable.h"

enum { WINDOW_BYTES = 1 << 20 };

const char *meshc_tensor_name(const meshc_tensor *tensor) { return tensor->name; }
const char *meshc_tensor_type(const meshc_tensor *tensor) { return dtype_name(tensor->type); }
int meshc_tensor_rank(const meshc_tensor *tensor) { return tensor->layout.rank; }
const int64_t *meshc_tensor_dims(const meshc_tensor *tensor) { return tensor->layout.dims; }
size_t meshc_tensor_shard_size(const meshc_tensor *tensor) { return tensor->shard_size; }
int meshc_tensor_alias(const meshc_tensor *tensor) { return tensor->alias; }

const int64_t *meshc_tensor_shard_dims(const meshc_tensor *tensor) {
  return tensor->layout.shard_dims;
}

int64_t meshc_tensor_shard_start(const meshc_tensor *tensor, int device, int dim) {
  return shard_position(tensor->layout.split[dim], device) * tensor->layout.shard_dims[dim];
}

void meshc_tensor_format_element(const meshc_tensor *tensor, const void *element, char *chars,
                                 size_t size) {
  scalar value = scalar_load(tensor->type, element, 0);
  if (dtype_is(tensor->type, DTYPE_FLOAT))
    (void)snprintf(chars, size, "%.*g", (int)max64(2 * dtype_bytes(tensor->type) - 1, 3), value.f);
  else if (dtype_is(tensor->type, DTYPE_COMPLEX))
    (void)snprintf(chars, size, "%.7g%+.7gi", value.f, value.imaginary);
  else if (dtype_is(tensor->type, DTYPE_SIGNED))
    (void)snprintf(chars, size, "%" PRId64, value.i);
  else
    (void)snprintf(chars, size, "%" PRIu64, value.u);
}

shape_text tensor_shape_text(dtype type, const int64_t *dims, int rank) {
  shape_text shape;
  size_t room = sizeof shape.chars, used = snprintf(shape.chars, room, "%s[", dtype_name(type));
  for (int d = 0; d < rank && used < room; d++)
    used += snprintf(shape.chars + used, room - used, "%s%" PRId64, d ? "," : "", dims[d]);
  if (used < room) (void)snprintf(shape.chars + used, room - used, "]");
  return shape;
}

size_t tensor_size(const meshc_tensor *tensor) {
  return shard_count_elements(tensor->layout.dims, tensor->layout.rank) * dtype_bytes(tensor->type);
}

meshc_error *tensor_check_shard(const meshc_tensor *tensor, int device, const meshc_buffer *shard) {
  if (!shard) return error_new(MESHC_INVALID_INPUT, "%s has no value", tensor->description);
  if (shard->client != tensor->executable->client)
    return error_new(MESHC_INVALID_OPTION, "the buffer for %s belongs to another client",
                     tensor->description);
  if (shard->device == device && shard->size == tensor->shard_size) return NULL;
  return error_new(MESHC_INVALID_OPTION,
                   "%s needs %zu bytes on device %d, but its buffer has %zu on device %d",
                   tensor->description, tensor->shard_size, device, shard->size, shard->device);
}

meshc_error *tensor_provide_shard(const meshc_tensor *tensor, int device, meshc_buffer **shard) {
  if (*shard) return tensor_check_shard(tensor, device, *shard);
  TRY_WITH(meshc_buffer_create(tensor->executable->client, device, tensor->shard_size, shard),
           "while making room for %s", tensor->description);
  return NULL;
}

static int64_t window_size(const meshc_tensor *tensor) {
  return min64(WINDOW_BYTES, (int64_t)tensor->shard_size);
}

/* Padding gets zeros. */
static meshc_error *fill_shard(const meshc_tensor *tensor, tensor_source *source,
                               const void *context, char *window, meshc_buffer *shard) {
  int64_t width = dtype_bytes(tensor->type), total = (int64_t)shard->size / width;
  for (int64_t first = 0, end; first < total; first = end) {
    end = min64(first + window_size(tensor) / width, total);
    for (int64_t local = first, count; local < end; local += count) {
      shard_run run = shard_run_at_local(&tensor->layout, shard->device, local);
      char *elements = window + (local - first) * width;
      count = min64(run.count, end - local);
      if (run.global == SHARD_PADDING)
        memset(elements, 0, count * width);
      else
        source(context, tensor, run.global, count, elements);
    }
    TRY(meshc_buffer_write(shard, first * width, window, (end - first) * width));
  }
  return NULL;
}

meshc_error *tensor_scatter(const meshc_tensor *tensor, tensor_source *source, const void *context,
                            meshc_buffer **shards) {
  char *window = malloc(window_size(tensor) + 1);
  meshc_error *error = window ? NULL : error_out_of_memory();
  for (int d = 0; !error && d < tensor->executable->num_devices; d++) {
    error = tensor_provide_shard(tensor, d, &shards[d]);
    if (!error) error = fill_shard(tensor, source, context, window, shards[d]);
  }
  free(window);
  return error;
}

/* The bytes of a shard from `start` to `end`. Global order only ever moves forward in a shard. */
typedef struct {
  int64_t start, end;
} window_span;

static meshc_error *stream_shards(const meshc_tensor *tensor, meshc_buffer *const *shards,
                                  window_span *spans, char *windows, tensor_sink *sink,
                                  void *context) {
  int64_t width = dtype_bytes(tensor->type), total = (int64_t)tensor_size(tensor);
  for (int64_t done = 0, size; done < total; done += size) {
    shard_run run = shard_run_at_global(&tensor->layout, done / width);
    window_span *span = &spans[run.device];
    char *window = windows + run.device * window_size(tensor);
    int64_t offset = run.local * width;
    if (offset >= span->end) {
      *span =
          (window_span){offset, min64(offset + window_size(tensor), (int64_t)tensor->shard_size)};
      TRY(meshc_buffer_read(shards[run.device], offset, window, span->end - offset));
    }
    size = min64(run.count * width, span->end - offset);
    sink(context, window + (offset - span->start), size);
  }
  return NULL;
}

meshc_error *tensor_gather(const meshc_tensor *tensor, meshc_buffer *const *shards,
                           tensor_sink *sink, void *context) {
  int num_devices = tensor->executable->num_devices;
  for (int d = 0; d < num_devices; d++) TRY(tensor_check_shard(tensor, d, shards[d]));
  window_span *spans = calloc(num_devices, sizeof *spans);
  char *windows = malloc(num_devices * window_size(tensor) + 1);
  meshc_error *error = spans && windows
                           ? stream_shards(tensor, shards, spans, windows, sink, context)
                           : error_out_of_memory();
  free(spans);
  free(windows);
  return error;
}

static meshc_error *check_size(const meshc_tensor *tensor, size_t size) {
  if (size == tensor_size(tensor)) return NULL;
  return error_new(MESHC_INVALID_OPTION, "%s has %zu bytes, not %zu", tensor->description,
                   tensor_size(tensor), size);
}

static void take_from_memory(const void *data, const meshc_tensor *tensor, int64_t first,
                             int64_t count, void *elements) {
  int64_t width = dtype_bytes(tensor->type);
  memcpy(elements, (const char *)data + first * width, count * width);
}

meshc_error *meshc_tensor_write(const meshc_tensor *tensor, const void *data, size_t size,
                                meshc_buffer **shards) {
  TRY(check_size(tensor, size));
  return tensor_scatter(tensor, take_from_memory, data, shards);
}

static void append_to_memory(void *cursor, const void *bytes, size_t size) {
  *(void **)cursor = mempcpy(*(void **)cursor, bytes, size);
}

meshc_error *meshc_tensor_read(const meshc_tensor *tensor, meshc_buffer *const *shards, void *data,
                               size_t size) {
  TRY(check_size(tensor, size));
  return tensor_gather(tensor, shards, append_to_memory, &data);
}
