/* Running an executable: checks the caller's buffers, then interprets the commands on every device
 * at once. */
#include "runtime/executable.h"

char *run_address_on(const device_run *run, int device, const Mexe__Slice *slice) {
  if (!slice->bytes) return NULL;
  const meshc_executable *exe = run->executable;
  size_t slot = (size_t)slice->index * exe->num_devices + device;
  const meshc_buffer *base;
  switch (slice->origin) {
    case MEXE__SLICE__BASE__ARENA: base = exe->client->devices[device].arena; break;
    case MEXE__SLICE__BASE__CONSTANTS: base = exe->constants[device]; break;
    case MEXE__SLICE__BASE__ARGUMENT: base = run->arguments[slot]; break;
    default: base = run->results[slot];
  }
  return base->address + slice->offset;
}

static meshc_error *interpret(const device_run *run, Mexe__Command *const *commands, size_t count);

static meshc_error *synchronize(const device_run *run) {
  const backend *device = run->executable->client->backend;
  return device->synchronize ? device->synchronize(run) : NULL;
}

/* What the commands so far leave in the first `size` bytes of a slice. */
static meshc_error *read_back(const device_run *run, const Mexe__Slice *slice, void *to,
                              size_t size) {
  meshc_client *client = run->executable->client;
  TRY(synchronize(run));
  return client->backend->read(client, run->device, to, run_address(run, slice), size);
}

static meshc_error *run_branch(const device_run *run, const Mexe__Branch *branch) {
  uint32_t index;
  TRY(read_back(run, branch->index, &index, sizeof index));
  const Mexe__Branch__Case *taken =
      branch->cases[index < branch->n_cases ? index : branch->n_cases - 1];
  return interpret(run, taken->commands, taken->n_commands);
}

static meshc_error *run_loop(const device_run *run, const Mexe__Loop *loop) {
  for (uint64_t trip = 0; !loop->counted || trip < loop->trip_count; trip++) {
    if (!loop->counted) {
      uint8_t go_on;
      TRY(interpret(run, loop->condition, loop->n_condition));
      TRY(read_back(run, loop->predicate, &go_on, sizeof go_on));
      if (!go_on) break;
    }
    TRY(interpret(run, loop->body, loop->n_body));
  }
  return NULL;
}

static meshc_error *run_launch(const device_run *run, const Mexe__Launch *launch) {
  const meshc_executable *exe = run->executable;
  for (size_t i = 0; i < launch->n_buffers; i++)
    run->launch_buffers[i] = run_address(run, launch->buffers[i]);
  for (uint32_t round = 0; round <= exe->program->kernels[launch->kernel]->last_round; round++)
    TRY(exe->client->backend->launch(run, launch->kernel, launch->n_buffers, (int32_t)round));
  return NULL;
}

static meshc_error *run_command(const device_run *run, const Mexe__Command *command) {
  const backend *device = run->executable->client->backend;
  switch (command->kind_case) {
    case MEXE__COMMAND__KIND_LAUNCH: return run_launch(run, command->launch);
    case MEXE__COMMAND__KIND_COPY:
      return device->copy(run, run_address(run, command->copy->destination),
                          run_address(run, command->copy->source), command->copy->source->bytes);
    case MEXE__COMMAND__KIND_MATMUL: return device->matmul(run, command->matmul);
    case MEXE__COMMAND__KIND_COLLECTIVE: return device->start_collective(run, command->collective);
    case MEXE__COMMAND__KIND_WAIT:
      return device->wait_for_collective
                 ? device->wait_for_collective(run, command->wait->collective)
                 : NULL;
    case MEXE__COMMAND__KIND_BRANCH: return run_branch(run, command->branch);
    default: return run_loop(run, command->loop);
  }
}

static meshc_error *interpret(const device_run *run, Mexe__Command *const *commands, size_t count) {
  for (size_t i = 0; i < count; i++)
    TRY_WITH(run_command(run, commands[i]), "in %s", commands[i]->label);
  return NULL;
}

meshc_error *run_commands(const device_run *run) {
  const Mexe__Executable *program = run->executable->program;
  TRY(interpret(run, program->commands, program->n_commands));
  return synchronize(run);
}

static meshc_error *drive(void *context, int device) {
  device_run run = *(const device_run *)context;
  run.device = device;
  run.launch_buffers = run.executable->launch_buffers[device];
  TRY_WITH(run.executable->client->backend->execute(&run), "while running %s on device %d",
           run.executable->program->name, device);
  return NULL;
}

/* Kernels assume that nothing else refers to a buffer that they write. */
static meshc_error *claim(const meshc_tensor *tensor, meshc_buffer *buffer, bool writes) {
  uint64_t this_run = buffer->client->num_runs;
  if (buffer->written_by == this_run)
    return error_new(MESHC_INVALID_OPTION,
                     "the buffer for %s is also that of a donated argument or a result",
                     tensor->description);
  if (writes) buffer->written_by = this_run;
  return NULL;
}

static meshc_error *claim_arguments(const device_run *run, int device, bool donated) {
  const meshc_executable *exe = run->executable;
  for (int i = 0; i < exe->num_arguments; i++) {
    const meshc_tensor *tensor = &exe->arguments[i];
    if ((tensor->alias >= 0) != donated) continue;
    meshc_buffer *shard = run->arguments[i * exe->num_devices + device];
    TRY(tensor_check_shard(tensor, device, shard));
    TRY(claim(tensor, shard, donated));
  }
  return NULL;
}

static meshc_error *claim_results(const meshc_executable *exe, int device, meshc_buffer **results) {
  for (int i = 0; i < exe->num_results; i++) {
    const meshc_tensor *tensor = &exe->results[i];
    meshc_buffer **shard = &results[i * exe->num_devices + device];
    if (tensor->alias < 0) {
      TRY(tensor_provide_shard(tensor, device, shard));
      TRY(claim(tensor, *shard, true));
    } else if (*shard) {
      return error_new(MESHC_INVALID_OPTION, "%s reuses an argument, so its slots must be NULL",
                       tensor->description);
    }
  }
  return NULL;
}

static meshc_error *run_in_turn(device_run *run, meshc_buffer **results) {
  const meshc_executable *exe = run->executable;
  if (exe->client->has_failed)
    return error_new(MESHC_DEVICE_FAILURE,
                     "an earlier run on this client failed: make a new client");
  exe->client->num_runs++;
  for (int d = 0; d < exe->num_devices; d++) {
    TRY(claim_arguments(run, d, true));
    TRY(claim_results(exe, d, results));
    TRY(claim_arguments(run, d, false));
    /* The arena is there already, unless a failed load lost it. */
    TRY(client_grow_arena(exe->client, d, exe->program->arena_bytes));
  }
  meshc_error *error = workers_drive(exe->client->workers, exe->num_devices, drive, run);
  exe->client->has_failed = error != NULL;
  return error;
}

meshc_error *meshc_executable_run(meshc_executable *executable, meshc_buffer **arguments,
                                  meshc_buffer **results) {
  device_run run = {executable, .arguments = arguments, .results = results};
  pthread_mutex_lock(&executable->client->turn);
  meshc_error *error = run_in_turn(&run, results);
  pthread_mutex_unlock(&executable->client->turn);
  if (error) return error;
  int num_devices = executable->num_devices;
  for (int i = 0; i < executable->num_results; i++) {
    int donor = executable->results[i].alias;
    for (int d = 0; donor >= 0 && d < num_devices; d++) {
      results[i * num_devices + d] = arguments[donor * num_devices + d];
      arguments[donor * num_devices + d] = NULL;
    }
  }
  return NULL;
}
