/* Copies between the host and buffers. The host's side may have any strides. */
#include <stdlib.h>
#include <string.h>

#include "base/integers.h"
#include "pjrt/plugin.h"

enum { WINDOW_BYTES = 1 << 20, MAX_RANK = 64 };

/* The host's side of a copy, as runs of bytes that are consecutive there too. */
typedef struct {
  char *data;
  int rank; /* Of the dimensions outside a run. */
  int64_t dims[MAX_RANK], strides[MAX_RANK], run_bytes;
  int narrow_bits;
} host_array;

/* NULL `strides` are row-major. */
static meshc_error *describe_host(const pjrt_buffer *buffer, char *data, const int64_t *strides,
                                  host_array *out) {
  const pjrt_type *type = pjrt_type_numbered(buffer->type);
  if (buffer->rank > MAX_RANK)
    return error_new(MESHC_UNSUPPORTED, "an array has over %d dimensions", MAX_RANK);
  *out = (host_array){data, (int)buffer->rank, .run_bytes = type->bytes,
                      .narrow_bits = type->narrow_bits};
  for (int d = out->rank - 1; d >= 0; d--) {
    bool continues = !strides || buffer->dims[d] == 1 || strides[d] == out->run_bytes;
    if (continues && out->rank == d + 1) out->run_bytes *= buffer->dims[--out->rank];
    out->dims[d] = buffer->dims[d];
    out->strides[d] = strides ? strides[d] : 0;
  }
  return NULL;
}

/* Copies the bytes from `first` on in row-major order, to or from `window`. */
static void copy_window(const host_array *host, int64_t first, int64_t size, char *window,
                        bool to_host) {
  int64_t index[MAX_RANK], within = first % host->run_bytes, run = first / host->run_bytes;
  char *start = host->data;
  for (int d = host->rank - 1; d >= 0; run /= host->dims[d--])
    start += (index[d] = run % host->dims[d]) * host->strides[d];
  for (int64_t done = 0, count; done < size; done += count, within = 0) {
    count = min64(host->run_bytes - within, size - done);
    memcpy(to_host ? start + within : window + done, to_host ? window + done : start + within,
           count);
    for (int d = host->rank - 1; d >= 0; index[d--] = 0) {
      start += host->strides[d];
      if (++index[d] < host->dims[d]) break;
      start -= host->strides[d] * host->dims[d];
    }
  }
}

/* meshc extends a narrow integer's sign through its byte, and NumPy leaves the rest zero. */
static void convert_narrow(char *window, int64_t size, int narrow_bits, bool to_host) {
  int spare = 8 - abs(narrow_bits);
  for (int64_t i = 0; narrow_bits && i < size; i++) {
    uint8_t high = (uint8_t)((uint8_t)window[i] << spare);
    window[i] = (char)(narrow_bits < 0 && !to_host ? (int8_t)high >> spare : high >> spare);
  }
}

static meshc_error *copy_with_host(meshc_buffer *memory, const host_array *host, bool to_host) {
  int64_t total = (int64_t)meshc_buffer_size(memory);
  if (!total || (!host->rank && !host->narrow_bits))
    return to_host ? meshc_buffer_read(memory, 0, host->data, total)
                   : meshc_buffer_write(memory, 0, host->data, total);
  char *window = malloc(min64(total, WINDOW_BYTES));
  meshc_error *error = window ? NULL : error_out_of_memory();
  for (int64_t first = 0; !error && first < total; first += WINDOW_BYTES) {
    int64_t size = min64(total - first, WINDOW_BYTES);
    if (to_host && (error = meshc_buffer_read(memory, first, window, size))) break;
    if (!to_host) copy_window(host, first, size, window, false);
    convert_narrow(window, size, host->narrow_bits, to_host);
    if (to_host)
      copy_window(host, first, size, window, true);
    else
      error = meshc_buffer_write(memory, first, window, size);
  }
  free(window);
  return error;
}

static meshc_error *fill_from_host(pjrt_buffer *buffer, const pjrt_from_host *args) {
  if (args->num_strides && args->num_strides != args->rank)
    return error_new(MESHC_INVALID_OPTION, "there must be one stride for each dimension");
  host_array host;
  meshc_buffer *memory;
  TRY(describe_host(buffer, (char *)args->data, args->num_strides ? args->strides : NULL, &host));
  TRY(pjrt_allocate(buffer->space, buffer->size, &memory));
  pjrt_buffer_adopt(buffer, memory);
  return copy_with_host(memory, &host, false);
}

static pjrt_space *default_space(pjrt_device *device) {
  return device ? &device->spaces[MESHC_MEMORY_DEVICE] : NULL;
}

meshc_error *pjrt_buffer_from_host(pjrt_from_host *args) {
  TRY(pjrt_buffer_new(args->memory ? args->memory : default_space(args->device), args->type,
                      args->dims, args->rank, &args->buffer));
  meshc_error *error = fill_from_host(args->buffer, args);
  if (error) pjrt_buffer_release(args->buffer);
  args->done_with_data = error ? NULL : pjrt_event_done();
  return error;
}

typedef struct {
  pjrt_buffer *buffer;
  meshc_buffer *memory;
  host_array host;
  pjrt_event *done;
} download;

static void finish_download(meshc_error *error, void *context) {
  download *d = context;
  if (!error) error = copy_with_host(d->memory, &d->host, true);
  pjrt_buffer_end_read(d->buffer);
  pjrt_event_complete(d->done, error);
  pjrt_event_release(d->done);
  meshc_error_free(error);
  free(d);
}

static meshc_error *describe_destination(const pjrt_to_host *args, host_array *out) {
  const pjrt_buffer *buffer = args->buffer;
  const pjrt_layout *layout = args->layout;
  if (args->size < buffer->size)
    return error_new(MESHC_INVALID_OPTION, "%zu bytes do not fit in %zu", buffer->size, args->size);
  if (!layout || !buffer->rank || buffer->rank > MAX_RANK)
    return describe_host(buffer, args->data, NULL, out);
  if (layout->count != buffer->rank || (!layout->has_strides && layout->num_tiles))
    return error_new(MESHC_UNSUPPORTED, "the host's layout is tiled, or has another rank");
  if (layout->has_strides) return describe_host(buffer, args->data, layout->items, out);
  int64_t strides[MAX_RANK] = {0}, stride = pjrt_type_numbered(buffer->type)->bytes;
  for (size_t i = 0; i < buffer->rank; i++) {
    uint64_t dim = layout->items[i];
    if (dim >= buffer->rank) return error_new(MESHC_INVALID_OPTION, "the layout is malformed");
    strides[dim] = stride;
    stride *= buffer->dims[dim];
  }
  return describe_host(buffer, args->data, strides, out);
}

/* It never waits, since the caller may hold a lock that a host callback needs. */
meshc_error *pjrt_buffer_to_host(pjrt_to_host *args) {
  pjrt_buffer *buffer = args->buffer;
  args->done = NULL;
  if (!args->data) {
    args->size = buffer->size;
    args->done = pjrt_event_done();
    return NULL;
  }
  download own = {buffer};
  TRY(describe_destination(args, &own.host));
  TRY(pjrt_buffer_begin_read(buffer, &own.memory));
  download *pending = malloc(sizeof *pending);
  if (!pending || !(own.done = pjrt_event_new())) {
    pjrt_buffer_end_read(buffer);
    free(pending);
    return error_out_of_memory();
  }
  *pending = own;
  args->done = pjrt_event_hold(own.done);
  meshc_error *error = pjrt_event_then(buffer->ready, finish_download, pending);
  if (error) finish_download(error, pending);
  return NULL;
}

/* It must not wait for `from`: the caller may hold a lock that a host callback needs. */
meshc_error *pjrt_clone_memory(pjrt_space *space, pjrt_buffer *from, meshc_buffer **out,
                               meshc_event **done) {
  meshc_buffer *memory;
  *out = NULL;
  TRY(meshc_pjrt_refuse_within_callback());
  TRY(pjrt_buffer_begin_read(from, &memory));
  meshc_error *error = pjrt_allocate(space, from->size, out);
  if (!error) error = meshc_buffer_copy(memory, *out, done);
  pjrt_buffer_end_read(from);
  if (!error) return NULL;
  meshc_buffer_destroy(*out);
  *out = NULL;
  return error;
}

static meshc_error *copy_to(pjrt_space *space, pjrt_copy *args) {
  pjrt_buffer *from = args->buffer, *copy;
  TRY(pjrt_buffer_new(space, from->type, from->dims, from->rank, &copy));
  meshc_buffer *memory;
  meshc_event *copied;
  pjrt_event *ready = pjrt_event_new();
  meshc_error *error =
      ready ? pjrt_clone_memory(space, from, &memory, &copied) : error_out_of_memory();
  if (error) {
    pjrt_event_release(ready);
    pjrt_buffer_release(copy);
    return error;
  }
  pjrt_event_release(copy->ready);
  copy->ready = ready;
  pjrt_buffer_adopt(args->copy = copy, memory);
  pjrt_event_follow(ready, copied);
  return NULL;
}

meshc_error *pjrt_buffer_copy(pjrt_copy *args) { return copy_to(args->destination, args); }

meshc_error *pjrt_buffer_copy_to_device(pjrt_copy *args) {
  return copy_to(default_space(args->destination), args);
}
