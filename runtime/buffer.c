/* Buffers, and the count of the bytes that each device holds. */
#include <stdlib.h>

#include "base/text.h"
#include "runtime/client.h"

static meshc_error *new_buffer(meshc_buffer contents, meshc_buffer **out) {
  *out = malloc(sizeof **out);
  if (!*out) return error_out_of_memory();
  **out = contents;
  (*out)->holders = 1;
  return NULL;
}

/* Bytes are promised before they are taken, so that two threads cannot pass the limit together. */
static meshc_error *promise(const meshc_client *client, client_device *device, size_t size) {
  uint64_t limit = client->config.memory_limit, before = device->promised_bytes;
  do {
    if (size > (limit ? limit : INT64_MAX) - before)
      return error_new(MESHC_OUT_OF_MEMORY,
                       "device %d holds %s, and %zu bytes more would be over its limit of %s",
                       (int)(device - client->devices), format_bytes((int64_t)before).chars, size,
                       format_bytes(limit ? (int64_t)limit : INT64_MAX).chars);
  } while (!atomic_compare_exchange_weak(&device->promised_bytes, &before, before + size));
  return NULL;
}

static meshc_error *take_memory(meshc_buffer *buffer, size_t size) {
  meshc_client *client = buffer->client;
  client_device *device = &client->devices[buffer->device];
  TRY(promise(client, device, size));
  meshc_error *error =
      client->backend->allocate(client, buffer->device, size, (void **)&buffer->address);
  if (error) {
    device->promised_bytes -= size;
    return error;
  }
  device->bytes[buffer->use] += buffer->size = size;
  uint64_t held = device->held_bytes += size, peak = device->peak_bytes;
  while (peak < held && !atomic_compare_exchange_weak(&device->peak_bytes, &peak, held)) continue;
  return NULL;
}

meshc_error *buffer_create(meshc_client *client, int device, size_t size, buffer_use use,
                           meshc_buffer **out) {
  TRY(new_buffer((meshc_buffer){client, device, .use = use}, out));
  meshc_error *error = size ? take_memory(*out, size) : NULL;
  if (error) {
    free(*out);
    *out = NULL;
  }
  return error;
}

meshc_error *meshc_buffer_create(meshc_client *client, int device, size_t size,
                                 meshc_buffer **out) {
  *out = NULL;
  TRY(client_check_device(client, device));
  return buffer_create(client, device, size, USE_CALLER, out);
}

meshc_error *meshc_buffer_wrap(meshc_client *client, int device, void *address, size_t size,
                               meshc_buffer **out) {
  *out = NULL;
  TRY(client_check_device(client, device));
  if (size && (!address || (uintptr_t)address % client->backend->alignment))
    return error_new(MESHC_INVALID_OPTION, "a %s buffer must be aligned to %zu bytes, unlike %p",
                     client->backend->name, client->backend->alignment, address);
  return new_buffer((meshc_buffer){client, device, size, size ? address : NULL, USE_WRAPPED}, out);
}

int meshc_buffer_device(const meshc_buffer *buffer) { return buffer->device; }
size_t meshc_buffer_size(const meshc_buffer *buffer) { return buffer->size; }
void *meshc_buffer_address(const meshc_buffer *buffer) { return buffer->address; }

static meshc_error *check_range(const meshc_buffer *buffer, size_t offset, size_t size) {
  if (offset <= buffer->size && size <= buffer->size - offset) return NULL;
  return error_new(MESHC_INVALID_OPTION, "%zu bytes at offset %zu do not lie in a buffer of %zu",
                   size, offset, buffer->size);
}

meshc_error *meshc_buffer_write(meshc_buffer *buffer, size_t offset, const void *data,
                                size_t size) {
  meshc_client *client = buffer->client;
  TRY(check_range(buffer, offset, size));
  TRY(client_wait(client, buffer->last_use, 0));
  buffer->is_spoilt = false;
  return size ? client->backend->write(client, buffer->device, buffer->address + offset, data, size)
              : NULL;
}

meshc_error *buffer_check_filled(const meshc_buffer *buffer, const char *name) {
  if (!buffer->is_spoilt) return NULL;
  meshc_client *client = buffer->client;
  meshc_error *error =
      error_new(MESHC_INVALID_INPUT, "the launch that was to fill %s has failed", name);
  pthread_mutex_lock(&client->queue.lock);
  if (client->latest_fault)
    error = error_add_context(error, "the latest step to fail said: %s",
                              meshc_error_message(client->latest_fault));
  pthread_mutex_unlock(&client->queue.lock);
  return error;
}

meshc_error *meshc_buffer_read(const meshc_buffer *buffer, size_t offset, void *data, size_t size) {
  meshc_client *client = buffer->client;
  TRY(check_range(buffer, offset, size));
  TRY(client_wait(client, buffer->last_write, 0));
  TRY(buffer_check_filled(buffer, "this buffer"));
  return size ? client->backend->read(client, buffer->device, data, buffer->address + offset, size)
              : NULL;
}

/* Launches let go of their buffers this way too. */
void meshc_buffer_destroy(meshc_buffer *buffer) {
  if (!buffer || --buffer->holders) return;
  meshc_client *client = buffer->client;
  if (buffer->size && buffer->use != USE_WRAPPED) {
    client->backend->release(client, buffer->device, buffer->address);
    client_device *device = &client->devices[buffer->device];
    device->bytes[buffer->use] -= buffer->size;
    device->held_bytes -= buffer->size;
    device->promised_bytes -= buffer->size;
  }
  free(buffer);
}
