/* NVIDIA GPUs, through the driver API: loading and unloading code, and launching it. */
#include "runtime/cuda/gpu.h"

enum { JIT_LOG_BYTES = 2048 };

static meshc_error *load_module(const cuda_libraries *api, mexe_blob ptx, CUmodule *module) {
  if (!ptx.size || ((const char *)ptx.data)[ptx.size - 1])
    return error_new(MESHC_INVALID_INPUT, "the executable's PTX does not end in a NUL");
  char log[JIT_LOG_BYTES] = "";
  CUjit_option options[] = {CU_JIT_ERROR_LOG_BUFFER, CU_JIT_ERROR_LOG_BUFFER_SIZE_BYTES};
  void *values[] = {log, (void *)(sizeof log - 1)};
  meshc_error *error = DRIVER(api, cuModuleLoadDataEx, module, ptx.data, 2, options, values);
  return error && *log ? error_add_context(error, "%s", log) : error;
}

static meshc_error *load_kernel(const cuda_libraries *api, const Mexe__Kernel *kernel,
                                CUmodule module, CUfunction *function) {
  TRY(DRIVER(api, cuModuleGetFunction, function, module, kernel->symbol));
  if (!kernel->dynamic_shared_bytes) return NULL;
  return DRIVER(api, cuFuncSetAttribute, *function, CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES,
                (int)kernel->dynamic_shared_bytes);
}

static meshc_error *load_code(meshc_executable *exe, int device) {
  const cuda_libraries *api = gpu_api(exe->client);
  const Mexe__Executable *program = exe->program;
  const gpu_device *gpu = gpu_device_of(exe->client, exe->devices[device]);
  gpu_instance *instance = gpu_instance_of(exe, device);
  /* The driver compiles PTX for any GPU that is at least as new as its target. */
  if ((uint32_t)gpu->compute_capability < program->target->compute_capability)
    return error_new(MESHC_UNSUPPORTED,
                     "the executable is for %s (sm_%u), but GPU %d is the older %s (sm_%d)",
                     program->target->name, program->target->compute_capability, gpu->ordinal,
                     gpu->name, gpu->compute_capability);
  TRY(gpu_create_ends(exe->client, instance->transfer_ends, exe->transfers.count));
  TRY(gpu_account(exe->client, exe->devices[device], OUTSIDE_CONTEXT));
  for (size_t i = 0; i < program->n_code_blobs; i++)
    TRY(load_module(api, exe->blobs[program->code_blobs[i]], &instance->modules[i]));
  for (size_t i = 0; i < program->n_kernels; i++) {
    const Mexe__Kernel *kernel = program->kernels[i];
    TRY_WITH(load_kernel(api, kernel, instance->modules[kernel->code], &instance->kernels[i]),
             "while loading kernel %s", kernel->symbol);
  }
  return gpu_account(exe->client, exe->devices[device], OUTSIDE_CODE);
}

static gpu_program *new_program(meshc_executable *exe) {
  arena *a = &exe->arena;
  gpu_program *program = ARENA_NEW(a, gpu_program);
  /* NCCL needs all ranks to capture a collective or none, and other programs may decide otherwise.
   */
  program->replay.is_allowed =
      !exe->client->config.avoid_graphs && !(exe->fingerprint.is_of_collectives && exe->hosts);
  program->instances = ARENA_ARRAY(a, gpu_instance, exe->num_devices);
  for (int d = 0; d < exe->num_devices; d++)
    program->instances[d] =
        (gpu_instance){.modules = ARENA_ARRAY(a, CUmodule, exe->program->n_code_blobs),
                       .kernels = ARENA_ARRAY(a, CUfunction, exe->program->n_kernels),
                       .comms = ARENA_ARRAY(a, ncclComm_t, exe->program->n_groups + 1),
                       .collective_ends = ARENA_ARRAY(a, gpu_end, exe->collectives.count),
                       .transfer_ends = ARENA_ARRAY(a, gpu_end, exe->transfers.count)};
  return program;
}

static meshc_error *load(meshc_executable *exe) {
  exe->state = new_program(exe);
  gpu_find_stretches(exe);
  TRY(gpu_on_each_device(exe, load_code));
  TRY(gpu_describe_matmuls(exe));
  TRY(gpu_on_each_device(exe, gpu_choose_algorithms));
  return gpu_describe_collectives(exe);
}

static meshc_error *connect_devices(meshc_executable *exe) {
  TRY_WITH(gpu_connect(exe), "while connecting the GPUs");
  return NULL;
}

static meshc_error *check_room(meshc_executable *exe) {
  TRY(executable_check_machine(exe, executable_peak_bytes(exe, MESHC_MEMORY_PINNED_HOST),
                               " of pinned host memory"));
  return gpu_on_each_device(exe, gpu_check_room);
}

static meshc_error *unload_device(meshc_executable *exe, int device) {
  gpu_instance *instance = gpu_instance_of(exe, device);
  gpu_disconnect(exe, device);
  gpu_destroy_ends(exe->client, instance->transfer_ends, exe->transfers.count);
  for (size_t i = 0; i < exe->program->n_code_blobs; i++)
    if (instance->modules[i]) gpu_api(exe->client)->cuModuleUnload(instance->modules[i]);
  return gpu_account(exe->client, exe->devices[device], OUTSIDE_CODE);
}

static void unload(meshc_executable *exe) {
  meshc_error_free(gpu_on_each_device(exe, unload_device));
  gpu_forget_matmuls(exe);
}

static meshc_error *launch(const device_run *run, uint32_t index, size_t num_buffers,
                           int32_t round) {
  const meshc_executable *exe = run->executable;
  const Mexe__Kernel *kernel = exe->program->kernels[index];
  void *params[num_buffers + 1];
  for (size_t i = 0; i < num_buffers; i++) params[i] = &run->launch_buffers[i];
  params[num_buffers] = &round;
  return DRIVER(gpu_api(exe->client), cuLaunchKernel,
                gpu_instance_of(exe, run->device)->kernels[index], (unsigned)kernel->tasks, 1, 1,
                kernel->threads_per_block, 1, 1, kernel->dynamic_shared_bytes,
                gpu_device_of(exe->client, run->client_device)->compute, params, NULL);
}

static meshc_error *copy(const device_run *run, void *to, const void *from, size_t size) {
  const meshc_client *client = run->executable->client;
  return DRIVER(gpu_api(client), cuMemcpyDtoDAsync, (CUdeviceptr)to, (CUdeviceptr)from, size,
                gpu_device_of(client, run->client_device)->compute);
}

static meshc_error *start_transfer(const device_run *run, const Mexe__Transfer *transfer, void *to,
                                   const void *from) {
  const meshc_client *client = run->executable->client;
  const gpu_device *gpu = gpu_device_of(client, run->client_device);
  CUstream own = gpu_stream_of(gpu, transfer_lane(transfer));
  size_t size = transfer->host->bytes;
  TRY(gpu_order(client, run->client_device, gpu->compute, own));
  TRY(transfer->is_to_host
          ? DRIVER(gpu_api(client), cuMemcpyDtoHAsync, to, (CUdeviceptr)from, size, own)
          : DRIVER(gpu_api(client), cuMemcpyHtoDAsync, (CUdeviceptr)to, from, size, own));
  return gpu_record_end(run,
                        &gpu_instance_of(run->executable, run->device)->transfer_ends[transfer->id],
                        transfer_lane(transfer));
}

static meshc_error *wait_for_transfer(const device_run *run, uint32_t id) {
  return gpu_await_end(run, &gpu_instance_of(run->executable, run->device)->transfer_ends[id]);
}

static void *stream(const device_run *run) {
  return gpu_device_of(run->executable->client, run->client_device)->compute;
}

static const char *device_name(const meshc_client *client, int device) {
  return gpu_device_of(client, device)->name;
}

const backend cuda_backend = {
    .name = "CUDA",
    .alignment = 256,
    .open = gpu_open,
    .close = gpu_close,
    .device_name = device_name,
    .allocate = gpu_allocate,
    .release = gpu_release,
    .write = gpu_write,
    .read = gpu_read,
    .measure = gpu_measure,
    .check_pinned = gpu_check_pinned,
    .load = load,
    .connect = connect_devices,
    .check_room = check_room,
    .unload = unload,
    .prepare = gpu_prepare,
    .execute = gpu_execute,
    .finish = gpu_finish,
    .run_list = gpu_run_list,
    .launch = launch,
    .copy = copy,
    .start_collective = gpu_start_collective,
    .start_transfer = start_transfer,
    .wait_for_collective = gpu_wait_for_collective,
    .wait_for_transfer = wait_for_transfer,
    .synchronize = gpu_synchronize,
    .stream = stream,
    .matmul = gpu_run_matmul,
    .mark_time = gpu_mark_time,
    .read_times = gpu_read_times,
};
