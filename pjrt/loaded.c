/* Programs on their devices. A program is first planned for empty devices, which gives the same
 * bytes on every run. Only if the buffers that are there leave too little is it planned again, and
 * that changes none of its shardings. */
#include <stdlib.h>

#include "base/integers.h"
#include "pjrt/plugin.h"

/* A plan that took all the room would have to be made again for each new scalar. */
enum { SPARE_FRACTION = 32 };

static meshc_error *assign_devices(pjrt_loaded *loaded, int count) {
  const pjrt_topology *topology = &loaded->client->topology;
  const Pjrt__CompileOptions__Build *build = loaded->program->options->build;
  const Pjrt__CompileOptions__Assignment *given = build ? build->assignment : NULL;
  size_t partitions = given ? given->n_partitions : 0;
  for (size_t i = 0; i < partitions; i++)
    if (given->partitions[i]->n_devices * partitions != (size_t)count)
      return error_new(MESHC_INVALID_OPTION, "the program is for %d devices, but is given %zu",
                       count, given->partitions[i]->n_devices * partitions);
  int first = count > loaded->client->num_own_devices
                  ? 0
                  : loaded->client->process * loaded->client->num_own_devices;
  for (int i = 0; i < count; i++) {
    int64_t id =
        partitions ? given->partitions[i % partitions]->devices[i / partitions] : first + i;
    if (id < 0 || id >= topology->num_devices)
      return error_new(MESHC_INVALID_OPTION, "there is no device %lld among %d", (long long)id,
                       topology->num_devices);
    loaded->assignment[i] = (int)id;
    if (topology->list[id]->client) loaded->own[loaded->num_own++] = topology->list[id];
  }
  loaded->spans_processes = loaded->num_own < count;
  return NULL;
}

static bool has_own_limit(const pjrt_loaded *loaded) {
  return pjrt_has_option(loaded->program->options, "hbm-limit");
}

static uint64_t new_result_bytes(const pjrt_program *program) {
  return pjrt_figure(program, "output_bytes") - pjrt_figure(program, "alias_bytes");
}

/* The highest peak that a device has room for. */
typedef struct {
  uint64_t peak;
  pjrt_device *tightest;
} allowance;

/* Before a load, arguments for which there is no likely buffer have yet to come. */
static meshc_error *find_allowance(const pjrt_loaded *loaded, uint64_t extra_bytes,
                                   allowance *out) {
  const pjrt_program *program = loaded->program;
  uint64_t peak = pjrt_figure(program, "peak_bytes"),
           arena_bytes = pjrt_figure(program, "arena_bytes");
  uint64_t taken = loaded->executable ? peak - arena_bytes - new_result_bytes(program) : 0;
  *out = (allowance){UINT64_MAX};
  for (int d = 0; d < loaded->num_own; d++) {
    uint64_t room, there = taken;
    TRY(pjrt_find_room(loaded->own[d], peak - arena_bytes - taken + extra_bytes, arena_bytes,
                       &room));
    if (room >= peak - taken + extra_bytes) continue;
    if (!loaded->executable)
      there = pjrt_resident_argument_bytes(loaded->own[d], program->description);
    uint64_t most = max64((int64_t)(room + there - extra_bytes), 0);
    if (most < out->peak) *out = (allowance){most, loaded->own[d]};
  }
  return NULL;
}

static meshc_error *plan_within(pjrt_loaded *loaded, allowance room) {
  const pjrt_program *program = loaded->program;
  const char *target = loaded->client->topology.target;
  uint64_t fixed = pjrt_figure(program, "peak_bytes") - pjrt_figure(program, "temp_bytes");
  int64_t spare = max64((int64_t)(room.peak - fixed), 0) / SPARE_FRACTION;
  pjrt_program *smaller;
  meshc_error *error =
      pjrt_compile_program(&program->saved, target, (int64_t)room.peak - spare, &smaller);
  if (error && spare) {
    meshc_error_free(error);
    error = pjrt_compile_program(&program->saved, target, (int64_t)room.peak, &smaller);
  }
  if (error) return room.tightest ? pjrt_explain_shortage(room.tightest, error) : error;
  smaller->original = program->original ? program->original : loaded->program;
  smaller->original->holders++;
  pjrt_program_release(loaded->program);
  loaded->program = smaller;
  return NULL;
}

static meshc_error *load_image(pjrt_loaded *loaded) {
  ProtobufCBinaryData image = loaded->program->saved.image;
  meshc_error *error = meshc_executable_load_on(
      loaded->client->runtime, image.data, image.len, loaded->assignment,
      meshc_executable_num_devices(loaded->program->description), &loaded->executable);
  return loaded->num_own ? pjrt_explain_shortage(loaded->own[0], error) : error;
}

static meshc_error *load(pjrt_loaded *loaded, pjrt_device *only) {
  int count = meshc_executable_num_devices(loaded->program->description);
  allowance room;
  if (!(loaded->assignment = calloc(count, sizeof *loaded->assignment)))
    return error_out_of_memory();
  if (only)
    loaded->assignment[0] = (loaded->own[loaded->num_own++] = only)->id;
  else
    TRY(assign_devices(loaded, count));
  if (!loaded->num_own)
    return error_new(MESHC_UNSUPPORTED, "the program has none of this process's devices");
  TRY(find_allowance(loaded, 0, &room));
  if (loaded->spans_processes) TRY(meshc_client_find_least(loaded->client->runtime, &room.peak));
  if (room.peak >= pjrt_figure(loaded->program, "peak_bytes") || has_own_limit(loaded))
    return load_image(loaded);
  meshc_error *shortage = plan_within(loaded, room);
  if (!shortage) return load_image(loaded);
  if (loaded->spans_processes) return shortage;
  /* One buffer may yet be given for several arguments, so the call decides. */
  meshc_error *error = load_image(loaded);
  meshc_error_free(error ? error : shortage);
  return error ? shortage : NULL;
}

static pjrt_loaded *allocate(pjrt_client *client, pjrt_program *program) {
  size_t count = max64(meshc_executable_num_devices(program->description), client->num_own_devices);
  pjrt_loaded *loaded = malloc(sizeof *loaded + count * sizeof *loaded->own);
  if (!loaded) return NULL;
  *loaded = (pjrt_loaded){client, PTHREAD_MUTEX_INITIALIZER, program};
  program->holders++;
  return loaded;
}

meshc_error *pjrt_load(pjrt_client *client, pjrt_program *program, pjrt_device *only,
                       pjrt_loaded **out) {
  *out = allocate(client, program);
  meshc_error *error = *out ? load(*out, only) : error_out_of_memory();
  if (!error) return NULL;
  pjrt_loaded_destroy(&(pjrt_query){.object = *out});
  *out = NULL;
  return error;
}

/* Takes `program` over. */
static meshc_error *new_loaded(pjrt_client *client, pjrt_program *program, void **out) {
  pjrt_loaded *loaded = NULL;
  meshc_error *error;
  if (pjrt_has_option(program->options, "replicas"))
    error =
        (loaded = allocate(client, program)) ? pjrt_replicas_open(loaded) : error_out_of_memory();
  else
    error = pjrt_load(client, program, NULL, &loaded);
  pjrt_program_release(program);
  if (error)
    pjrt_loaded_destroy(&(pjrt_query){.object = loaded});
  else
    *out = loaded;
  return error;
}

meshc_error *pjrt_client_compile(pjrt_compile *args) {
  pjrt_program *program;
  meshc_error *error = pjrt_compile_request(args, PJRT_DEFAULT_LIMIT, &program);
  if (error && meshc_error_code(error) == MESHC_DOES_NOT_FIT) { /* The room there is will decide. */
    meshc_error_free(error);
    error = pjrt_compile_request(args, PJRT_NO_LIMIT, &program);
  }
  TRY(error);
  return new_loaded(args->compiler, program, &args->loaded);
}

meshc_error *pjrt_client_deserialize(pjrt_deserialize *args) {
  ProtobufCBinaryData options = {0};
  if (PJRT_HAS(args, options_size) && args->options)
    options = (ProtobufCBinaryData){args->options_size, (uint8_t *)args->options};
  pjrt_program *program;
  TRY(pjrt_program_unpack(args->bytes, args->size, options, &program));
  return new_loaded(args->client, program, &args->loaded);
}

/* Other processes would not know of a new plan, so a program that spans them keeps its own. */
meshc_error *pjrt_make_room_to_run(pjrt_loaded *loaded, uint64_t extra_bytes) {
  allowance room;
  TRY(find_allowance(loaded, extra_bytes, &room));
  uint64_t peak = pjrt_figure(loaded->program, "peak_bytes");
  if (room.peak < peak) {
    if (loaded->spans_processes || has_own_limit(loaded))
      return pjrt_explain_shortage(
          room.tightest,
          error_new(MESHC_OUT_OF_MEMORY, "%s was planned for a peak of %s, and is now %s short",
                    meshc_executable_name(loaded->executable), format_bytes((int64_t)peak).chars,
                    format_bytes((int64_t)(peak - room.peak)).chars));
    TRY(plan_within(loaded, room));
    meshc_executable_destroy(loaded->executable);
    TRY(load_image(loaded));
  }
  uint64_t arena_bytes = pjrt_figure(loaded->program, "arena_bytes");
  for (int d = 0; d < loaded->num_own; d++)
    if (loaded->own[d]->arena_promised < arena_bytes) loaded->own[d]->arena_promised = arena_bytes;
  return NULL;
}

typedef struct {
  pjrt_client *client;
  meshc_executable *executable;
} unloading;

static void count_unloading(pjrt_client *client, int change) {
  pthread_mutex_lock(&client->lock);
  client->num_unloading += change;
  pthread_cond_broadcast(&client->has_released);
  pthread_mutex_unlock(&client->lock);
}

static void *unload(void *context) {
  unloading u = *(unloading *)context;
  free(context);
  meshc_executable_destroy(u.executable);
  count_unloading(u.client, -1);
  return NULL;
}

void pjrt_await_unloading(pjrt_client *client) {
  pthread_mutex_lock(&client->lock);
  while (client->num_unloading) pthread_cond_wait(&client->has_released, &client->lock);
  pthread_mutex_unlock(&client->lock);
}

/* Unloading waits for all launches, so it has a thread of its own: this one may be the runtime's,
 * or hold a lock that a host callback needs. */
meshc_error *pjrt_loaded_delete(pjrt_query *query) {
  pjrt_loaded *loaded = query->object;
  pthread_mutex_lock(&loaded->lock);
  unloading own = {loaded->client, loaded->executable},
            *handed = own.executable ? malloc(sizeof own) : NULL;
  loaded->executable = NULL;
  pjrt_replicas_close(loaded);
  pthread_mutex_unlock(&loaded->lock);
  if (!handed) {
    meshc_executable_destroy(own.executable);
    return NULL;
  }
  *handed = own;
  count_unloading(own.client, 1);
  pthread_t thread;
  if (pthread_create(&thread, NULL, unload, handed))
    unload(handed);
  else
    pthread_detach(thread);
  return NULL;
}

meshc_error *pjrt_loaded_destroy(pjrt_query *query) {
  pjrt_loaded *loaded = query->object;
  if (!loaded) return NULL;
  pjrt_loaded_delete(query);
  pjrt_program_release(loaded->program);
  free(loaded->assignment);
  free(loaded);
  return NULL;
}

meshc_error *pjrt_loaded_is_deleted(pjrt_query *query) {
  pjrt_loaded *loaded = query->object;
  pthread_mutex_lock(&loaded->lock);
  query->flag = !loaded->executable && !loaded->copies;
  pthread_mutex_unlock(&loaded->lock);
  return NULL;
}

meshc_error *pjrt_loaded_program(pjrt_query *query) {
  pjrt_loaded *loaded = query->object;
  pthread_mutex_lock(&loaded->lock);
  query->pointer = loaded->program;
  loaded->program->holders++;
  pthread_mutex_unlock(&loaded->lock);
  return NULL;
}

meshc_error *pjrt_loaded_devices(pjrt_query *query) {
  const pjrt_loaded *loaded = query->object;
  return pjrt_answer_list(query, (const void *)loaded->own, loaded->num_own);
}
