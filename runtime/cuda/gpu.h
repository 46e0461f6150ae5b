/* What the parts of the CUDA backend share. Unless it says otherwise, a function here expects the
 * device's context to be current. */
#pragma once

#include "base/map.h"
#include "runtime/cuda/libraries.h"
#include "runtime/executable.h"

/* What takes a GPU's memory outside any plan. */
typedef enum { OUTSIDE_CONTEXT, OUTSIDE_CODE, OUTSIDE_BLAS, OUTSIDE_NCCL, NUM_OUTSIDE } outside_use;

typedef struct {
  CUdevice handle;
  CUcontext context;
  char name[128];
  int compute_capability;
  CUstream compute, communication, transfer; /* The last is for copies to and from the host. */
  CUevent input_ready;                       /* Holds a collective back. */
  cublasLtHandle_t blas;                     /* NULL until a matmul is loaded. */
  int64_t outside[NUM_OUTSIDE];              /* Bytes, as measured while loading. */
} gpu_device;

typedef struct {
  cuda_libraries api;

  gpu_device devices[];
} gpu_client;

typedef struct gpu_matmul gpu_matmul;

/* An executable on one device. */
typedef struct {
  CUmodule *modules;
  CUfunction *kernels;
  cublasLtMatmulAlgo_t *algorithms; /* One for each distinct matmul. */
  ncclComm_t world;                 /* Its ranks are the device numbers. */
  ncclComm_t *comms;                /* One for each of the executable's groups; see comm_of. */
  CUevent *collective_done;         /* By the collective's number. */
  meshc_buffer *warm_up_scratch;
} gpu_instance;

typedef struct {
  gpu_instance *instances;
  VEC(gpu_matmul *) matmuls;
  map matmul_by_shape;
  VEC(const Mexe__Collective *)
  patterns; /* The largest collective of each kind and set of peers. */
  ncclUniqueId nccl_id;
} gpu_program;

static inline gpu_client *gpu_of(const meshc_client *client) { return client->state; }
static inline const cuda_libraries *gpu_api(const meshc_client *client) {
  return &gpu_of(client)->api;
}
static inline gpu_device *gpu_device_of(const meshc_client *client, int device) {
  return &gpu_of(client)->devices[device];
}
static inline gpu_instance *gpu_instance_of(const meshc_executable *exe, int device) {
  return &((gpu_program *)exe->state)->instances[device];
}

/* device.c */

meshc_error *gpu_open(meshc_client *client);
void gpu_close(meshc_client *client);

/* Make the device's context current, and restore the caller's. gpu_leave passes `error` on. */
meshc_error *gpu_enter(const meshc_client *client, int device);
meshc_error *gpu_leave(const meshc_client *client, meshc_error *error);

/* Calls `step` for each of the executable's devices at once, within its context. */
typedef meshc_error *gpu_step_fn(meshc_executable *exe, int device);
meshc_error *gpu_on_each_device(meshc_executable *exe, gpu_step_fn *step);

/* Waits until `stream` is empty, but no longer than the client's timeout. With an executable, it
 * also stops when its communicators or another device fail. */
meshc_error *gpu_wait(const meshc_client *client, int device, CUstream stream,
                      const meshc_executable *exe);

/* memory.c. The first five are the backend's, and enter the context themselves. */

meshc_error *gpu_allocate(meshc_client *client, int device, size_t size, void **address);
void gpu_release(meshc_client *client, int device, void *address);
meshc_error *gpu_write(meshc_client *client, int device, void *to, const void *from, size_t size);
meshc_error *gpu_read(meshc_client *client, int device, void *to, const void *from, size_t size);
meshc_error *gpu_measure(meshc_client *client, int device, uint64_t *total, uint64_t *reserve);

/* Puts down to `use` whatever has been taken or freed outside the plan since the last call. */
meshc_error *gpu_account(meshc_client *client, int device, outside_use use);

/* Fails, saying what is in the way, if the plan cannot fit beside what lies outside it. */
meshc_error *gpu_check_room(meshc_executable *exe, int device);

/* matmul.c. Describing and forgetting need no context. */

meshc_error *gpu_describe_matmuls(meshc_executable *exe);
void gpu_forget_matmuls(meshc_executable *exe);
meshc_error *gpu_choose_algorithms(meshc_executable *exe, int device);
meshc_error *gpu_run_matmul(const device_run *run, const Mexe__Matmul *matmul);

/* collectives.c. Connecting needs no context. */

meshc_error *gpu_connect(meshc_executable *exe);
void gpu_disconnect(meshc_executable *exe, int device);
meshc_error *gpu_check_communicators(const meshc_executable *exe, int device);
meshc_error *gpu_start_collective(const device_run *run, const Mexe__Collective *collective);
meshc_error *gpu_wait_for_collective(const device_run *run, uint32_t id);
