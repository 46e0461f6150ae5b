/* The times of a profile, from CUDA events. Those give only intervals, so each is measured back
 * from one more event, which is recorded on the idle GPU while the host reads its own clock. */
#include <stdlib.h>

#include "base/clock.h"
#include "runtime/cuda/gpu.h"

enum { ANCHOR_SLOT = BACKEND_TIME_SLOTS, NUM_MARKS };

static meshc_error *record(const device_run *run, int slot, CUstream stream) {
  const cuda_libraries *api = gpu_api(run->executable->client);
  gpu_device *gpu = gpu_device_of(run->executable->client, run->client_device);
  if (!gpu->time_marks && !(gpu->time_marks = calloc(NUM_MARKS, sizeof(CUevent))))
    return error_out_of_memory();
  if (!gpu->time_marks[slot])
    TRY(DRIVER(api, cuEventCreate, &gpu->time_marks[slot], CU_EVENT_DEFAULT));
  return DRIVER(api, cuEventRecord, gpu->time_marks[slot], stream);
}

/* Even slots are starts, and nothing in another lane can start before the kernels so far are done.
 */
meshc_error *gpu_mark_time(const device_run *run, int slot, lane where) {
  const meshc_client *client = run->executable->client;
  const gpu_device *gpu = gpu_device_of(client, run->client_device);
  if (where != LANE_KERNELS && slot % 2 == 0)
    TRY(gpu_order(client, run->client_device, gpu->compute, gpu_stream_of(gpu, where)));
  return record(run, slot, gpu_stream_of(gpu, where));
}

static meshc_error *read_times(const device_run *run, int count, double *seconds) {
  const meshc_executable *exe = run->executable;
  const gpu_device *gpu = gpu_device_of(exe->client, run->client_device);
  TRY(gpu_synchronize(run));
  for (lane side = LANE_KERNELS + 1; side < NUM_LANES; side++)
    TRY(gpu_wait(exe, run->device, gpu_stream_of(gpu, side)));
  TRY(record(run, ANCHOR_SLOT, gpu->compute));
  TRY(gpu_wait(exe, run->device, gpu->compute));
  double anchor = clock_seconds();
  for (int slot = 0; slot < count; slot++) {
    float milliseconds;
    TRY(DRIVER(gpu_api(exe->client), cuEventElapsedTime, &milliseconds, gpu->time_marks[slot],
               gpu->time_marks[ANCHOR_SLOT]));
    seconds[slot] = anchor - milliseconds * 1e-3;
  }
  return NULL;
}

meshc_error *gpu_read_times(const device_run *run, int count, double *seconds) {
  TRY(gpu_enter(run->executable->client, run->client_device));
  return gpu_leave(run->executable->client, read_times(run, count, seconds));
}

void gpu_drop_time_marks(const cuda_libraries *api, const gpu_device *gpu) {
  for (int slot = 0; gpu->time_marks && slot < NUM_MARKS; slot++)
    if (gpu->time_marks[slot]) api->cuEventDestroy(gpu->time_marks[slot]);
  free(gpu->time_marks);
}
