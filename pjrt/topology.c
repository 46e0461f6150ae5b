/* Descriptions of devices: a client's, or those of a cluster that is only being planned for. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "pjrt/plugin.h"

enum { MAX_DEVICES = 1 << 16 };

const char *pjrt_memory_kind(meshc_memory kind) {
  return kind == MESHC_MEMORY_DEVICE ? "device" : "pinned_host";
}

static void add_spaces(pjrt_device *device) {
  for (int kind = 0; kind < PJRT_NUM_SPACES; kind++) {
    pjrt_space *space = device->space_list[kind] = &device->spaces[kind];
    *space = (pjrt_space){device, kind};
    (void)snprintf(space->name, sizeof space->name, "%s:%s", device->short_name,
                   pjrt_memory_kind(kind));
  }
}

meshc_error *pjrt_topology_fill(pjrt_topology *topology, const char *target, const char *kind,
                                int num_processes, int devices_each) {
  int count = topology->num_devices = num_processes * devices_each;
  topology->target = strdup(target);
  topology->kind = strdup(kind);
  if (asprintf(&topology->description, "meshc %s, %s", meshc_version(), kind) < 0)
    topology->description = NULL;
  topology->devices = calloc(count, sizeof *topology->devices);
  topology->list = calloc(count, sizeof *topology->list);
  if (!topology->target || !topology->kind || !topology->description || !topology->devices ||
      !topology->list)
    return error_out_of_memory();
  for (int id = 0; id < count; id++) {
    pjrt_device *device = topology->list[id] = &topology->devices[id];
    *device = (pjrt_device){.id = id, id / devices_each, topology->kind, .number = -1};
    (void)snprintf(device->name, sizeof device->name, "MeshcDevice(id=%d)", id);
    (void)snprintf(device->short_name, sizeof device->short_name, "meshc:%d", id);
    add_spaces(device);
  }
  return NULL;
}

void pjrt_topology_clear(pjrt_topology *topology) {
  free(topology->target);
  free(topology->kind);
  free(topology->description);
  free(topology->devices);
  free((void *)topology->list);
}

/* Its name is a target's. */
meshc_error *pjrt_topology_create(pjrt_create_topology *args) {
  const pjrt_value *count =
      pjrt_find_option(args->options, args->num_options, "num_devices", PJRT_INT64);
  if (!args->name_size || args->num_options != 1 || !count || count->integer < 1 ||
      count->integer > MAX_DEVICES)
    return error_new(MESHC_INVALID_OPTION,
                     "a topology needs a target's name, such as \"h100\", and as its one option a "
                     "num_devices from 1 to %d",
                     MAX_DEVICES);
  char *target = strndup(args->name, args->name_size);
  pjrt_query made = {.object = calloc(1, sizeof(pjrt_topology))};
  meshc_error *error = target && made.object
                           ? pjrt_topology_fill(made.object, target, target, 1, (int)count->integer)
                           : error_out_of_memory();
  free(target);
  if (error)
    pjrt_topology_destroy(&made);
  else
    args->topology = made.object;
  return error;
}

meshc_error *pjrt_topology_destroy(pjrt_query *query) {
  if (query->object) pjrt_topology_clear(query->object);
  free(query->object);
  return NULL;
}

/* This and the next go into the keys of JAX's persistent cache. */
meshc_error *pjrt_platform_version(pjrt_query *query) {
  return pjrt_answer_text(query, ((const pjrt_topology *)query->object)->description);
}

meshc_error *pjrt_topology_serialize(pjrt_serialize *args) {
  const pjrt_topology *topology = args->object;
  char *bytes;
  int size = asprintf(&bytes, "%d x %s", topology->num_devices, topology->description);
  if (size < 0) return error_out_of_memory();
  args->bytes = args->owner = bytes;
  args->size = size;
  args->release = free;
  return NULL;
}

meshc_error *pjrt_topology_devices(pjrt_query *query) {
  const pjrt_topology *topology = query->object;
  return pjrt_answer_list(query, (const void *)topology->list, topology->num_devices);
}

static const pjrt_device *device_of(const pjrt_query *query) { return query->object; }

static meshc_error *answer_integer(pjrt_query *query, int value) {
  query->integer = value;
  return NULL;
}

meshc_error *pjrt_device_id(pjrt_query *query) {
  return answer_integer(query, device_of(query)->id);
}

meshc_error *pjrt_device_process(pjrt_query *query) {
  return answer_integer(query, device_of(query)->process);
}

meshc_error *pjrt_device_own_number(pjrt_query *query) {
  return answer_integer(query, device_of(query)->number);
}

meshc_error *pjrt_device_is_own(pjrt_query *query) {
  query->flag = device_of(query)->client;
  return NULL;
}

meshc_error *pjrt_device_attributes(pjrt_counted_query *query) {
  query->count = 0;
  query->items = NULL;
  return NULL;
}

meshc_error *pjrt_device_kind(pjrt_query *query) {
  return pjrt_answer_text(query, device_of(query)->kind);
}

meshc_error *pjrt_device_name(pjrt_query *query) {
  return pjrt_answer_text(query, device_of(query)->name);
}

meshc_error *pjrt_device_short_name(pjrt_query *query) {
  return pjrt_answer_text(query, device_of(query)->short_name);
}

meshc_error *pjrt_device_spaces(pjrt_query *query) {
  return pjrt_answer_list(query, (const void *)device_of(query)->space_list, PJRT_NUM_SPACES);
}

meshc_error *pjrt_device_default_space(pjrt_query *query) {
  query->pointer = device_of(query)->space_list[MESHC_MEMORY_DEVICE];
  return NULL;
}

meshc_error *pjrt_device_describe_spaces(pjrt_longer_query *args) {
  args->index = MESHC_MEMORY_DEVICE;
  return pjrt_device_spaces(&args->query);
}

static const pjrt_space *space_of(const pjrt_query *query) { return query->object; }

meshc_error *pjrt_space_id(pjrt_query *query) {
  return answer_integer(query,
                        space_of(query)->device->id * PJRT_NUM_SPACES + (int)space_of(query)->kind);
}

meshc_error *pjrt_space_name(pjrt_query *query) {
  return pjrt_answer_text(query, space_of(query)->name);
}

meshc_error *pjrt_space_devices(pjrt_query *query) {
  return pjrt_answer_list(query, (const void *)&space_of(query)->device, 1);
}

meshc_error *pjrt_space_kind(pjrt_query *query) {
  return pjrt_answer_text(query, pjrt_memory_kind(space_of(query)->kind));
}

meshc_error *pjrt_space_kind_id(pjrt_query *query) {
  return answer_integer(query, (int)space_of(query)->kind);
}

meshc_error *pjrt_space_describe(pjrt_longer_query *args) {
  args->id = (int)space_of(&args->query)->kind;
  return pjrt_space_kind(&args->query);
}
