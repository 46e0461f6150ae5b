/* Calls a custom call's handler, and copies its arrays for it. */
#include "runtime/executable.h"

typedef struct {
  meshc_call call;
  const device_run *run;
} running_call;

meshc_error *run_custom_call(const device_run *run, const Mexe__CustomCall *command) {
  const meshc_executable *exe = run->executable;
  const backend *device = exe->client->backend;
  const bound_call *bound = &exe->calls.at[command->id];
  for (size_t i = 0; i < command->n_buffers; i++)
    run->launch_buffers[i] = run_address(run, command->buffers[i]);
  running_call running = {{.struct_size = sizeof(meshc_call),
                           .target = command->target,
                           .config = command->config.data,
                           .config_size = command->config.len,
                           .device = run->device,
                           .num_devices = exe->num_devices,
                           .stream = device->stream ? device->stream(run) : NULL,
                           .num_operands = (int)command->num_operands,
                           .num_results = (int)(command->n_buffers - command->num_operands),
                           .tensors = bound->tensors,
                           .addresses = run->launch_buffers},
                          run};
  return bound->handler->call(bound->handler->context, &running.call);
}

static meshc_error *copy_tensor(const meshc_call *call, int tensor, void *data, size_t size,
                                bool to_host) {
  const device_run *run = ((const running_call *)call)->run;
  meshc_client *client = run->executable->client;
  if (tensor < (to_host ? 0 : call->num_operands) ||
      tensor >= call->num_operands + call->num_results)
    return error_new(MESHC_INVALID_OPTION, "the call has no tensor %d to %s", tensor,
                     to_host ? "read" : "write");
  if (size != call->tensors[tensor]->shard_size)
    return error_new(MESHC_INVALID_OPTION, "the call's tensor %d has %zu bytes, not %zu", tensor,
                     call->tensors[tensor]->shard_size, size);
  if (!size) return NULL;
  if (client->backend->synchronize) TRY(client->backend->synchronize(run));
  void *address = call->addresses[tensor];
  return to_host ? client->backend->read(client, run->client_device, data, address, size)
                 : client->backend->write(client, run->client_device, address, data, size);
}

meshc_error *meshc_call_read(const meshc_call *call, int tensor, void *data, size_t size) {
  return copy_tensor(call, tensor, data, size, true);
}

meshc_error *meshc_call_write(const meshc_call *call, int tensor, const void *data, size_t size) {
  return copy_tensor(call, tensor, (void *)data, size, false);
}
