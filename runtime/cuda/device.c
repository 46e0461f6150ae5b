/* Opening GPUs, and waiting for them. The contexts are the primary ones, which NCCL relies on. */
#include <sched.h>
#include <stdlib.h>
#include <time.h>

#include "runtime/cuda/gpu.h"

/* A short wait is polled flat out, and a long one leaves the core to others. */
#define EAGER_SECONDS 0.001
enum { NAP_NANOSECONDS = 100000 };

meshc_error *gpu_enter(const meshc_client *client, int device) {
  return DRIVER(gpu_api(client), cuCtxPushCurrent, gpu_device_of(client, device)->context);
}

meshc_error *gpu_leave(const meshc_client *client, meshc_error *error) {
  CUcontext popped;
  gpu_api(client)->cuCtxPopCurrent(&popped);
  return error;
}

static meshc_error *create_streams(meshc_client *client, int number) {
  const cuda_libraries *api = gpu_api(client);
  gpu_device *device = gpu_device_of(client, number);
  TRY(DRIVER(api, cuStreamCreate, &device->compute, CU_STREAM_NON_BLOCKING));
  TRY(DRIVER(api, cuStreamCreate, &device->communication, CU_STREAM_NON_BLOCKING));
  TRY(DRIVER(api, cuStreamCreate, &device->transfer, CU_STREAM_NON_BLOCKING));
  TRY(DRIVER(api, cuEventCreate, &device->input_ready, CU_EVENT_DISABLE_TIMING));
  return gpu_account(client, number, OUTSIDE_CONTEXT);
}

static meshc_error *open_device(void *context, int number) {
  meshc_client *client = context;
  const cuda_libraries *api = gpu_api(client);
  gpu_device *device = gpu_device_of(client, number);
  int major, minor;
  TRY(DRIVER(api, cuDeviceGet, &device->handle, number));
  TRY(DRIVER(api, cuDeviceGetName, device->name, sizeof device->name, device->handle));
  TRY(DRIVER(api, cuDeviceGetAttribute, &major, CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR,
             device->handle));
  TRY(DRIVER(api, cuDeviceGetAttribute, &minor, CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR,
             device->handle));
  device->compute_capability = 10 * major + minor;
  TRY_WITH(DRIVER(api, cuDevicePrimaryCtxRetain, &device->context, device->handle),
           "while opening GPU %d (%s)", number, device->name);
  TRY(gpu_enter(client, number));
  return gpu_leave(client, create_streams(client, number));
}

meshc_error *gpu_open(meshc_client *client) {
  int wanted = client->config.num_devices, present;
  gpu_client *gpu = client->state = calloc(1, sizeof *gpu + wanted * sizeof(gpu_device));
  if (!gpu) return error_out_of_memory();
  TRY(cuda_load_driver(&gpu->api));
  TRY(DRIVER(&gpu->api, cuDeviceGetCount, &present));
  if (present < wanted)
    return error_new(MESHC_DEVICE_FAILURE, "%d GPUs are needed, but this machine has %d", wanted,
                     present);
  TRY(workers_create(wanted, 0, &client->workers));
  return workers_drive(client->workers, wanted, open_device, client);
}

static void close_device(const cuda_libraries *api, const gpu_device *device) {
  if (device->blas) api->cublasLtDestroy(device->blas);
  if (device->input_ready) api->cuEventDestroy(device->input_ready);
  if (device->compute) api->cuStreamDestroy(device->compute);
  if (device->communication) api->cuStreamDestroy(device->communication);
  if (device->transfer) api->cuStreamDestroy(device->transfer);
}

void gpu_close(meshc_client *client) {
  for (int d = 0; d < client->config.num_devices; d++) {
    const gpu_device *device = gpu_device_of(client, d);
    if (!device->context) continue;
    meshc_error *error = gpu_enter(client, d);
    if (!error) close_device(gpu_api(client), device);
    meshc_error_free(error ? error : gpu_leave(client, NULL));
    gpu_api(client)->cuDevicePrimaryCtxRelease(device->handle);
  }
  free(client->state);
}

typedef struct {
  meshc_executable *exe;
  gpu_step_fn *step;
} device_step;

static meshc_error *take_step(void *context, int device) {
  const device_step *s = context;
  TRY(gpu_enter(s->exe->client, device));
  return gpu_leave(s->exe->client, s->step(s->exe, device));
}

meshc_error *gpu_on_each_device(meshc_executable *exe, gpu_step_fn *step) {
  return workers_drive(exe->client->workers, exe->num_devices, take_step,
                       &(device_step){exe, step});
}

static double now(void) {
  struct timespec time;
  clock_gettime(CLOCK_MONOTONIC, &time);
  return (double)time.tv_sec + (double)time.tv_nsec * 1e-9;
}

/* A collective that has failed usually just never ends, so the driver's own waits will not do. */
meshc_error *gpu_wait(const meshc_client *client, int device, CUstream stream,
                      const meshc_executable *exe) {
  const cuda_libraries *api = gpu_api(client);
  double started = now();
  CUresult status;
  while ((status = api->cuStreamQuery(stream)) == CUDA_ERROR_NOT_READY) {
    double waited = now() - started;
    if (waited < EAGER_SECONDS) {
      sched_yield();
      continue;
    }
    if (waited > client->config.timeout_seconds)
      return error_new(MESHC_DEVICE_FAILURE,
                       "GPU %d has not finished after %g s; a peer may have stalled", device,
                       client->config.timeout_seconds);
    if (exe) TRY(workers_check(client->workers));
    if (exe) TRY(gpu_check_communicators(exe, device));
    nanosleep(&(struct timespec){.tv_nsec = NAP_NANOSECONDS}, NULL);
  }
  return cuda_driver_error(api, "work on the GPU", status);
}
