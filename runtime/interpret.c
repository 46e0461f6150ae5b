/* Interprets an executable's commands on one device. */
#include "runtime/executable.h"
#include "runtime/profile.h"

char *run_address_on(const device_run *run, int device, const Mexe__Slice *slice) {
  if (!slice->bytes) return NULL;
  const meshc_executable *exe = run->executable;
  size_t slot = (size_t)slice->index * exe->num_devices + device;
  const memory_account *accounts = exe->client->accounts[exe->devices[device]];
  const meshc_buffer *base;
  switch (slice->origin) {
    case MEXE__SLICE__BASE__ARENA: base = accounts[MESHC_MEMORY_DEVICE].arena; break;
    case MEXE__SLICE__BASE__HOST_ARENA: base = accounts[MESHC_MEMORY_PINNED_HOST].arena; break;
    case MEXE__SLICE__BASE__CONSTANTS: base = exe->constants[device]; break;
    case MEXE__SLICE__BASE__ARGUMENT: base = run->arguments[slot]; break;
    default: base = run->results[slot];
  }
  return base->address + slice->offset;
}

/* What the commands so far leave in the first `size` bytes of a slice. */
static meshc_error *read_back(const device_run *run, const Mexe__Slice *slice, void *to,
                              size_t size) {
  meshc_client *client = run->executable->client;
  if (client->backend->synchronize) TRY(client->backend->synchronize(run));
  return client->backend->read(client, run->client_device, to, run_address(run, slice), size);
}

static meshc_error *run_list(const device_run *run, Mexe__Command *const *commands, size_t count) {
  const backend *device = run->executable->client->backend;
  return (device->run_list ? device->run_list : run_commands)(run, commands, count);
}

static meshc_error *run_branch(const device_run *run, const Mexe__Branch *branch) {
  uint32_t index;
  TRY(read_back(run, branch->index, &index, sizeof index));
  const Mexe__Branch__Case *taken =
      branch->cases[index < branch->n_cases ? index : branch->n_cases - 1];
  return run_list(run, taken->commands, taken->n_commands);
}

static meshc_error *run_loop(const device_run *run, const Mexe__Loop *loop) {
  loop_nest nest = {loop, .outer = run->loops};
  device_run in_body = *run;
  in_body.loops = &nest;
  for (; !loop->counted || nest.trips_done < loop->trip_count; nest.trips_done++) {
    TRY(workers_check(run->executable->client->workers));
    if (!loop->counted) {
      uint8_t go_on;
      TRY(run_list(run, loop->condition, loop->n_condition));
      TRY(read_back(run, loop->predicate, &go_on, sizeof go_on));
      if (!go_on) break;
    }
    TRY(run_list(&in_body, loop->body, loop->n_body));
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

static meshc_error *start_transfer(const device_run *run, const Mexe__Transfer *transfer) {
  char *device = run_address(run, transfer->device), *host = run_address(run, transfer->host);
  const loop_nest *nest = run->loops;
  for (size_t i = transfer->n_host_strides; i-- > 0; nest = nest->outer)
    host += transfer->host_strides[i] * (int64_t)nest->trips_done;
  return run->executable->client->backend->start_transfer(
      run, transfer, transfer->is_to_host ? host : device, transfer->is_to_host ? device : host);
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
    case MEXE__COMMAND__KIND_TRANSFER: return start_transfer(run, command->transfer);
    case MEXE__COMMAND__KIND_TRANSFER_WAIT:
      return device->wait_for_transfer
                 ? device->wait_for_transfer(run, command->transfer_wait->transfer)
                 : NULL;
    case MEXE__COMMAND__KIND_BRANCH: return run_branch(run, command->branch);
    case MEXE__COMMAND__KIND_CUSTOM_CALL: return run_custom_call(run, command->custom_call);
    default: return run_loop(run, command->loop);
  }
}

static meshc_error *record_command(const device_run *run, const Mexe__Command *command) {
  if (!profile_records(command)) return run_command(run, command);
  TRY(profile_mark(run, command));
  TRY(run_command(run, command));
  return profile_mark(run, command);
}

meshc_error *run_commands(const device_run *run, Mexe__Command *const *commands, size_t count) {
  for (size_t i = 0; i < count; i++)
    TRY_WITH((run->profile ? record_command : run_command)(run, commands[i]), "in %s",
             commands[i]->label);
  return NULL;
}
