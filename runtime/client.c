/* Clients, their arenas and their buffers. */
#include "runtime/client.h"

#include <stdlib.h>
#include <string.h>

#include "base/integers.h"

enum { DEFAULT_TIMEOUT_SECONDS = 600 };

const backend *client_backend_for(int platform) {
  if (platform == MESHC_PLATFORM_CPU) return &cpu_backend;
  return platform == MESHC_PLATFORM_CUDA ? &cuda_backend : NULL;
}

static meshc_error *complete_config(const meshc_client_config *given, meshc_client_config *config) {
  if (given->struct_size < offsetof(meshc_client_config, num_cores))
    return error_new(MESHC_INVALID_OPTION, "start a client's config as MESHC_CLIENT_CONFIG_INIT");
  memcpy(config, given, min64((int64_t)given->struct_size, sizeof *config));
  if (!client_backend_for(config->platform))
    return error_new(MESHC_INVALID_OPTION, "there is no platform %d", config->platform);
  if (config->num_devices < 0 || config->num_devices > CLIENT_MAX_DEVICES ||
      config->num_cores < 0 || !(config->timeout_seconds >= 0))
    return error_new(MESHC_INVALID_OPTION, "a client cannot have %d devices, %d cores and %g s",
                     config->num_devices, config->num_cores, config->timeout_seconds);
  if (!config->num_devices) config->num_devices = 1;
  if (config->timeout_seconds == 0) config->timeout_seconds = DEFAULT_TIMEOUT_SECONDS;
  return NULL;
}

meshc_error *meshc_client_create(const meshc_client_config *config, meshc_client **out) {
  *out = NULL;
  meshc_client_config complete = {0};
  TRY(complete_config(config, &complete));
  meshc_client *client = calloc(1, sizeof *client + complete.num_devices * sizeof(client_device));
  if (!client) return error_out_of_memory();
  client->config = complete;
  client->backend = client_backend_for(complete.platform);
  pthread_mutex_init(&client->turn, NULL);
  meshc_error *error = client->backend->open(client);
  if (error)
    meshc_client_destroy(client);
  else
    *out = client;
  return error;
}

int meshc_client_num_devices(const meshc_client *client) { return client->config.num_devices; }

static meshc_error *check_device(const meshc_client *client, int device) {
  if (device >= 0 && device < client->config.num_devices) return NULL;
  return error_new(MESHC_INVALID_OPTION, "there is no device %d: the client has %d", device,
                   client->config.num_devices);
}

meshc_error *meshc_client_measure_reserve(meshc_client *client, int device, uint64_t *bytes) {
  *bytes = 0;
  TRY(check_device(client, device));
  return client->backend->measure_reserve ? client->backend->measure_reserve(client, device, bytes)
                                          : NULL;
}

void meshc_client_destroy(meshc_client *client) {
  if (!client) return;
  for (int d = 0; d < client->config.num_devices; d++)
    meshc_buffer_destroy(client->devices[d].arena);
  workers_destroy(client->workers);
  if (client->state) client->backend->close(client);
  pthread_mutex_destroy(&client->turn);
  free(client);
}

/* The old arena goes first, since the device may not have room for both. */
meshc_error *client_grow_arena(meshc_client *client, int device, size_t size) {
  meshc_buffer **arena = &client->devices[device].arena;
  size_t old_size = *arena ? (*arena)->size : 0;
  if (*arena && old_size >= size) return NULL;
  meshc_buffer_destroy(*arena);
  meshc_error *error = meshc_buffer_create(client, device, size, arena);
  if (error) meshc_error_free(meshc_buffer_create(client, device, old_size, arena));
  return error;
}

meshc_error *meshc_buffer_create(meshc_client *client, int device, size_t size,
                                 meshc_buffer **out) {
  *out = NULL;
  TRY(check_device(client, device));
  meshc_buffer *buffer = malloc(sizeof *buffer);
  if (!buffer) return error_out_of_memory();
  void *address = NULL;
  meshc_error *error = size ? client->backend->allocate(client, device, size, &address) : NULL;
  if (error) {
    free(buffer);
    return error;
  }
  *buffer = (meshc_buffer){client, device, size, address};
  client->devices[device].held_bytes += size;
  *out = buffer;
  return NULL;
}

int meshc_buffer_device(const meshc_buffer *buffer) { return buffer->device; }
size_t meshc_buffer_size(const meshc_buffer *buffer) { return buffer->size; }

static meshc_error *check_range(const meshc_buffer *buffer, size_t offset, size_t size) {
  if (offset <= buffer->size && size <= buffer->size - offset) return NULL;
  return error_new(MESHC_INVALID_OPTION, "%zu bytes at offset %zu do not lie in a buffer of %zu",
                   size, offset, buffer->size);
}

meshc_error *meshc_buffer_write(meshc_buffer *buffer, size_t offset, const void *data,
                                size_t size) {
  TRY(check_range(buffer, offset, size));
  if (!size) return NULL;
  meshc_client *client = buffer->client;
  return client->backend->write(client, buffer->device, buffer->address + offset, data, size);
}

meshc_error *meshc_buffer_read(const meshc_buffer *buffer, size_t offset, void *data, size_t size) {
  TRY(check_range(buffer, offset, size));
  if (!size) return NULL;
  meshc_client *client = buffer->client;
  return client->backend->read(client, buffer->device, data, buffer->address + offset, size);
}

void meshc_buffer_destroy(meshc_buffer *buffer) {
  if (!buffer) return;
  meshc_client *client = buffer->client;
  if (buffer->size) client->backend->release(client, buffer->device, buffer->address);
  client->devices[buffer->device].held_bytes -= buffer->size;
  free(buffer);
}
