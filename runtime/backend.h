/* The table of functions by which the runtime uses one kind of device. Device addresses are held as
 * pointers, which only the backend may follow. */
#pragma once

#include "base/error.h"
#include "meshc/runtime.h"
#include "proto/executable.pb-c.h"

/* One device's view of one run. */
typedef struct {
  meshc_executable *executable;
  int device;
  meshc_buffer *const *arguments, *const *results; /* Of all devices. */
  void **launch_buffers;                           /* Room for those of any launch. */
} device_run;

typedef struct {
  /* The platform's name in messages. */
  const char *name;

  /* Sets `client->state` and `client->workers`. Once the state is set, `close` is called even on
   * failure. */
  meshc_error *(*open)(meshc_client *client);
  void (*close)(meshc_client *client);

  /* Any thread may call these. Sizes are never 0, and copies are complete on return. */
  meshc_error *(*allocate)(meshc_client *client, int device, size_t size, void **address);
  void (*release)(meshc_client *client, int device, void *address);
  meshc_error *(*write)(meshc_client *client, int device, void *to, const void *from, size_t size);
  meshc_error *(*read)(meshc_client *client, int device, void *to, const void *from, size_t size);
  /* NULL where nothing lies outside the plan. */
  meshc_error *(*measure_reserve)(meshc_client *client, int device, uint64_t *bytes);

  /* Makes the code ready, sets `executable->state`, and checks that the devices can hold the plan.
   * Once the state is set, `unload` is called even if this fails or unwinds. */
  meshc_error *(*load)(meshc_executable *executable);
  void (*unload)(meshc_executable *executable);

  /* Each device's worker calls `execute`, which has the interpreter call the rest. A command may
   * still be under way when its function returns, until `synchronize`. */
  meshc_error *(*execute)(const device_run *run);
  meshc_error *(*launch)(const device_run *run, uint32_t kernel, size_t num_buffers, int32_t round);
  meshc_error *(*copy)(const device_run *run, void *to, const void *from, size_t size);
  meshc_error *(*start_collective)(const device_run *run, const Mexe__Collective *collective);

  /* NULL where commands are complete on return. */
  meshc_error *(*wait_for_collective)(const device_run *run, uint32_t id);
  meshc_error *(*synchronize)(const device_run *run);

  /* NULL where matmuls are kernels. */
  meshc_error *(*matmul)(const device_run *run, const Mexe__Matmul *matmul);
} backend;

extern const backend cpu_backend, cuda_backend;

/* Where a slice lies on any of the run's devices. */
char *run_address_on(const device_run *run, int device, const Mexe__Slice *slice);

static inline char *run_address(const device_run *run, const Mexe__Slice *slice) {
  return run_address_on(run, run->device, slice);
}

/* Interprets the executable's commands on one device, and waits for them. */
meshc_error *run_commands(const device_run *run);
