/* Loading an executable onto a client, and what a caller may ask about it. */
#include "runtime/executable.h"

#include <stdlib.h>

#include "base/file.h"

static meshc_error *read_image(arena *a, const void *image, size_t size, mexe_container *out) {
  TRY(mexe_read(a, image, size, out));
  const Mexe__Executable *program = out->executable;
  if (!program->target || !executable_count_devices(program))
    return error_new(MESHC_INVALID_INPUT, "the executable has no valid target and mesh");
  if (!client_backend_for(program->target->platform))
    return error_new(MESHC_UNSUPPORTED, "this runtime does not know the executable's platform");
  return NULL;
}

static meshc_error *match_image(arena *a, meshc_client_config *config, const void *image,
                                size_t size) {
  if (setjmp(*a->on_exhaustion)) return error_out_of_memory();
  mexe_container container;
  TRY(read_image(a, image, size, &container));
  config->platform = (meshc_platform)container.executable->target->platform;
  config->num_devices = executable_count_devices(container.executable);
  return NULL;
}

meshc_error *meshc_client_config_match(meshc_client_config *config, const void *image,
                                       size_t image_size) {
  jmp_buf unwind;
  arena scratch = {.on_exhaustion = &unwind};
  meshc_error *error = match_image(&scratch, config, image, image_size);
  arena_release(&scratch);
  return error;
}

static meshc_error *check_client(const meshc_executable *exe) {
  const meshc_client *client = exe->client;
  const backend *needed = client_backend_for(exe->program->target->platform);
  if (needed == client->backend && exe->num_devices <= client->config.num_devices) return NULL;
  return error_new(
      MESHC_INVALID_INPUT, "the executable needs %d %s devices, but the client has %d %s devices",
      exe->num_devices, needed->name, client->config.num_devices, client->backend->name);
}

static meshc_error *place_constants(meshc_executable *exe, int device) {
  const Mexe__Constants *constants = exe->program->constants;
  mexe_blob blob = constants ? exe->blobs[constants->blob] : (mexe_blob){0};
  TRY(meshc_buffer_create(exe->client, device, blob.size, &exe->constants[device]));
  TRY(meshc_buffer_write(exe->constants[device], 0, blob.data, blob.size));
  if (!constants || !constants->has_device_number) return NULL;
  uint32_t number = device;
  return meshc_buffer_write(exe->constants[device], constants->device_number_offset, &number,
                            sizeof number);
}

static meshc_error *take_memory(meshc_executable *exe) {
  exe->constants = ARENA_ARRAY(&exe->arena, meshc_buffer *, exe->num_devices);
  exe->launch_buffers = ARENA_ARRAY(&exe->arena, void **, exe->num_devices);
  for (int d = 0; d < exe->num_devices; d++) {
    /* The spare line keeps two devices from writing to the same one. */
    exe->launch_buffers[d] =
        ARENA_ARRAY(&exe->arena, void *, exe->max_launch_buffers + CACHE_LINE / sizeof(void *));
    TRY_WITH(place_constants(exe, d), "while placing the constants");
    TRY_WITH(client_grow_arena(exe->client, d, exe->program->arena_bytes),
             "while taking the arena");
  }
  return NULL;
}

static meshc_error *load(meshc_executable *exe, const void *image, size_t size) {
  if (setjmp(*exe->arena.on_exhaustion)) return error_out_of_memory();
  mexe_container container;
  TRY(read_image(&exe->arena, image, size, &container));
  exe->program = container.executable;
  exe->blobs = container.blobs.at;
  exe->num_blobs = container.blobs.count;
  exe->num_devices = executable_count_devices(exe->program);
  TRY(check_client(exe));
  TRY_WITH(executable_describe(exe), "while checking the executable");
  TRY(exe->client->backend->load(exe));
  return take_memory(exe);
}

meshc_error *meshc_executable_load(meshc_client *client, const void *image, size_t image_size,
                                   meshc_executable **out) {
  *out = NULL;
  meshc_executable *exe = malloc(sizeof *exe);
  if (!exe) return error_out_of_memory();
  jmp_buf unwind;
  *exe = (meshc_executable){client, {.on_exhaustion = &unwind}};
  pthread_mutex_lock(&client->turn);
  meshc_error *error = load(exe, image, image_size);
  pthread_mutex_unlock(&client->turn);
  exe->arena.on_exhaustion = NULL;
  exe->blobs = NULL;
  if (error)
    meshc_executable_destroy(exe);
  else
    *out = exe;
  return error;
}

meshc_error *meshc_executable_load_file(meshc_client *client, const char *path,
                                        meshc_executable **out) {
  *out = NULL;
  char *image;
  size_t size;
  TRY(file_read(path, &image, &size));
  meshc_error *error = meshc_executable_load(client, image, size, out);
  free(image);
  return error ? error_add_context(error, "while loading %s", path) : NULL;
}

void meshc_executable_destroy(meshc_executable *executable) {
  if (!executable) return;
  meshc_client *client = executable->client;
  pthread_mutex_lock(&client->turn);
  if (executable->state) client->backend->unload(executable);
  pthread_mutex_unlock(&client->turn);
  for (int d = 0; executable->constants && d < executable->num_devices; d++)
    meshc_buffer_destroy(executable->constants[d]);
  arena_release(&executable->arena);
  free(executable);
}

const char *meshc_executable_name(const meshc_executable *executable) {
  return executable->program->name;
}

int meshc_executable_num_devices(const meshc_executable *executable) {
  return executable->num_devices;
}

int meshc_executable_num_arguments(const meshc_executable *executable) {
  return executable->num_arguments;
}

int meshc_executable_num_results(const meshc_executable *executable) {
  return executable->num_results;
}

const meshc_tensor *meshc_executable_argument(const meshc_executable *executable, int index) {
  return index >= 0 && index < executable->num_arguments ? &executable->arguments[index] : NULL;
}

const meshc_tensor *meshc_executable_result(const meshc_executable *executable, int index) {
  return index >= 0 && index < executable->num_results ? &executable->results[index] : NULL;
}
