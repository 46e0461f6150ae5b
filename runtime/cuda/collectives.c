/* Collectives through NCCL, on a stream of their own so that they run beside later kernels. Every
 * device issues them in the one order of the commands, which is what keeps NCCL from deadlock.
 *
 * NCCL takes memory for a connection when it first uses it, so a load runs each pattern of
 * communication once before it measures what room is left. */
#include "base/integers.h"
#include "runtime/cuda/gpu.h"

/* Large enough for NCCL to choose the algorithm that it would for any larger size. */
enum { WARM_UP_BYTES = 16 << 20, WARM_UP_GRAIN = 16, NO_SUCH_TYPE = -1 };

static bool reduces(const Mexe__Collective *c) {
  return c->kind == MEXE__COLLECTIVE__KIND__ALL_REDUCE ||
         c->kind == MEXE__COLLECTIVE__KIND__REDUCE_SCATTER;
}

/* The rest are sends and receives between device numbers. */
static bool needs_group_comm(const Mexe__Collective *c) {
  return reduces(c) || c->kind == MEXE__COLLECTIVE__KIND__ALL_GATHER;
}

static ncclDataType_t nccl_type(uint32_t type) {
  switch (type) {
    case DTYPE_S8: return ncclInt8;
    case DTYPE_PRED:
    case DTYPE_U8: return ncclUint8;
    case DTYPE_S32: return ncclInt32;
    case DTYPE_U32: return ncclUint32;
    case DTYPE_S64: return ncclInt64;
    case DTYPE_U64: return ncclUint64;
    case DTYPE_F16: return ncclFloat16;
    case DTYPE_BF16: return ncclBfloat16;
    case DTYPE_F32: return ncclFloat32;
    case DTYPE_F64: return ncclFloat64;
    default: return NO_SUCH_TYPE;
  }
}

static int group_size(const meshc_executable *exe, const Mexe__Collective *c) {
  return c->kind == MEXE__COLLECTIVE__KIND__PERMUTE ? 1 : shard_axes_size(exe->groups[c->peers]);
}

/* A group that is the whole mesh in order has no communicator of its own. */
static ncclComm_t comm_of(const gpu_instance *instance, uint32_t group) {
  return instance->comms[group] ? instance->comms[group] : instance->world;
}

static bool is_whole_mesh(const meshc_executable *exe, shard_axes group) {
  for (int d = 0; d < exe->num_devices; d++)
    if (shard_position(group, d) != d) return false;
  return true;
}

/* One device's part in a collective. `bytes` is the size of the larger of its two sides. */
typedef struct {
  const meshc_executable *exe;
  int device;
  const Mexe__Collective *collective;
  const char *input;
  char *output;
  size_t bytes;
} operation;

static meshc_error *exchange(const operation *op, int target, int source, size_t offset,
                             size_t bytes) {
  const cuda_libraries *api = gpu_api(op->exe->client);
  ncclComm_t world = gpu_instance_of(op->exe, op->device)->world;
  CUstream stream = gpu_device_of(op->exe->client, op->device)->communication;
  if (target >= 0)
    TRY(NCCL(api, ncclSend, op->input + offset, bytes, ncclUint8, target, world, stream));
  if (source >= 0)
    return NCCL(api, ncclRecv, op->output + offset, bytes, ncclUint8, source, world, stream);
  return DRIVER(api, cuMemsetD8Async, (CUdeviceptr)op->output + offset, 0, bytes, stream);
}

static meshc_error *send_and_receive(const operation *op) {
  const Mexe__Collective *c = op->collective;
  if (c->kind == MEXE__COLLECTIVE__KIND__PERMUTE) {
    const permutation_table *table = &op->exe->permutations[c->peers];
    return exchange(op, table->target[op->device], table->source[op->device], 0, op->bytes);
  }
  int size = group_size(op->exe, c);
  for (int rank = 0; rank < size; rank++) {
    int peer = shard_peer(op->exe->groups[c->peers], op->device, rank);
    TRY(exchange(op, peer, peer, rank * (op->bytes / size), op->bytes / size));
  }
  return NULL;
}

static meshc_error *issue_point_to_point(const operation *op) {
  const cuda_libraries *api = gpu_api(op->exe->client);
  TRY(cuda_nccl_error(api, "ncclGroupStart", api->ncclGroupStart()));
  meshc_error *error = send_and_receive(op);
  ncclResult_t status = api->ncclGroupEnd();
  return error ? error : cuda_nccl_error(api, "ncclGroupEnd", status);
}

static meshc_error *issue(const operation *op) {
  static const ncclRedOp_t reductions[] = {[MEXE__COLLECTIVE__REDUCTION__SUM] = ncclSum,
                                           [MEXE__COLLECTIVE__REDUCTION__PRODUCT] = ncclProd,
                                           [MEXE__COLLECTIVE__REDUCTION__MIN] = ncclMin,
                                           [MEXE__COLLECTIVE__REDUCTION__MAX] = ncclMax};
  const Mexe__Collective *c = op->collective;
  if (!needs_group_comm(c)) return issue_point_to_point(op);
  const cuda_libraries *api = gpu_api(op->exe->client);
  ncclComm_t comm = comm_of(gpu_instance_of(op->exe, op->device), c->peers);
  CUstream stream = gpu_device_of(op->exe->client, op->device)->communication;
  size_t ranks = group_size(op->exe, c), count = op->bytes / dtype_bytes((dtype)c->type);
  if (c->kind == MEXE__COLLECTIVE__KIND__ALL_GATHER)
    return NCCL(api, ncclAllGather, op->input, op->output, op->bytes / ranks, ncclUint8, comm,
                stream);
  if (c->kind == MEXE__COLLECTIVE__KIND__REDUCE_SCATTER)
    return NCCL(api, ncclReduceScatter, op->input, op->output, count / ranks, nccl_type(c->type),
                reductions[c->reduction], comm, stream);
  return NCCL(api, ncclAllReduce, op->input, op->output, count, nccl_type(c->type),
              reductions[c->reduction], comm, stream);
}

static int64_t larger_side(const Mexe__Collective *c) {
  return max64((int64_t)c->input->bytes, (int64_t)c->output->bytes);
}

meshc_error *gpu_start_collective(const device_run *run, const Mexe__Collective *collective) {
  const meshc_executable *exe = run->executable;
  const cuda_libraries *api = gpu_api(exe->client);
  const gpu_device *gpu = gpu_device_of(exe->client, run->device);
  TRY(DRIVER(api, cuEventRecord, gpu->input_ready, gpu->compute));
  TRY(DRIVER(api, cuStreamWaitEvent, gpu->communication, gpu->input_ready, 0));
  TRY(issue(&(operation){exe, run->device, collective, run_address(run, collective->input),
                         run_address(run, collective->output), larger_side(collective)}));
  return DRIVER(api, cuEventRecord,
                gpu_instance_of(exe, run->device)->collective_done[collective->id],
                gpu->communication);
}

meshc_error *gpu_wait_for_collective(const device_run *run, uint32_t id) {
  const meshc_executable *exe = run->executable;
  return DRIVER(gpu_api(exe->client), cuStreamWaitEvent,
                gpu_device_of(exe->client, run->device)->compute,
                gpu_instance_of(exe, run->device)->collective_done[id], 0);
}

/* The i-th of a device's communicators, the world last. NULL for one that it lacks. */
static ncclComm_t nth_comm(const meshc_executable *exe, int device, size_t i) {
  const gpu_instance *instance = gpu_instance_of(exe, device);
  return i < exe->program->n_groups ? instance->comms[i] : instance->world;
}

meshc_error *gpu_check_communicators(const meshc_executable *exe, int device) {
  const cuda_libraries *api = gpu_api(exe->client);
  for (size_t i = 0; i <= exe->program->n_groups; i++) {
    ncclComm_t comm = nth_comm(exe, device, i);
    ncclResult_t status = ncclSuccess;
    if (comm) TRY(NCCL(api, ncclCommGetAsyncError, comm, &status));
    TRY(cuda_nccl_error(api, "a collective", status));
  }
  return NULL;
}

static meshc_error *find_patterns(meshc_executable *exe) {
  gpu_program *program = exe->state;
  VEC_FOR_EACH(entry, &exe->collectives) {
    const Mexe__Collective *c = *entry, **known = NULL;
    if (reduces(c) && nccl_type(c->type) == NO_SUCH_TYPE)
      return error_new(MESHC_UNSUPPORTED, "NCCL cannot reduce %s", dtype_name((dtype)c->type));
    VEC_FOR_EACH(pattern, &program->patterns)
      if ((*pattern)->kind == c->kind && (*pattern)->peers == c->peers) known = pattern;
    if (!known)
      VEC_PUSH(&exe->arena, &program->patterns, c);
    else if (larger_side(c) > larger_side(*known))
      *known = c;
  }
  return NULL;
}

static int64_t warm_up_bytes(const meshc_executable *exe, const Mexe__Collective *c) {
  return round_up(min64(larger_side(c), WARM_UP_BYTES),
                  (int64_t)group_size(exe, c) * WARM_UP_GRAIN);
}

/* All that can fail on one device alone comes before the steps that wait for every device. */
static meshc_error *prepare(meshc_executable *exe, int device) {
  gpu_program *program = exe->state;
  gpu_instance *instance = &program->instances[device];
  for (int i = 0; i < exe->collectives.count; i++)
    TRY(DRIVER(gpu_api(exe->client), cuEventCreate, &instance->collective_done[i],
               CU_EVENT_DISABLE_TIMING));
  int64_t largest = 0;
  VEC_FOR_EACH(pattern, &program->patterns) largest = max64(largest, warm_up_bytes(exe, *pattern));
  return meshc_buffer_create(exe->client, device, 2 * largest, &instance->warm_up_scratch);
}

static meshc_error *join(meshc_executable *exe, int device) {
  const cuda_libraries *api = gpu_api(exe->client);
  gpu_program *program = exe->state;
  gpu_instance *instance = &program->instances[device];
  TRY(NCCL(api, ncclCommInitRank, &instance->world, exe->num_devices, program->nccl_id, device));
  VEC_FOR_EACH(pattern, &program->patterns) {
    uint32_t index = (*pattern)->peers;
    if (!needs_group_comm(*pattern) || instance->comms[index]) continue;
    shard_axes group = exe->groups[index];
    if (!is_whole_mesh(exe, group))
      TRY(NCCL(api, ncclCommSplit, instance->world, shard_peer(group, device, 0),
               shard_position(group, device), &instance->comms[index], NULL));
  }
  return NULL;
}

static meshc_error *warm_up(meshc_executable *exe, int device) {
  gpu_program *program = exe->state;
  meshc_buffer **scratch = &program->instances[device].warm_up_scratch;
  char *input = (*scratch)->address, *output = input + (*scratch)->size / 2;
  VEC_FOR_EACH(pattern, &program->patterns)
    TRY(issue(&(operation){exe, device, *pattern, input, output, warm_up_bytes(exe, *pattern)}));
  TRY(gpu_wait(exe->client, device, gpu_device_of(exe->client, device)->communication, exe));
  meshc_buffer_destroy(*scratch);
  *scratch = NULL;
  return gpu_account(exe->client, device, OUTSIDE_NCCL);
}

meshc_error *gpu_connect(meshc_executable *exe) {
  gpu_program *program = exe->state;
  if (!exe->collectives.count) return NULL;
  TRY(find_patterns(exe));
  TRY(cuda_load_nccl(&gpu_of(exe->client)->api));
  TRY(NCCL(gpu_api(exe->client), ncclGetUniqueId, &program->nccl_id));
  TRY(gpu_on_each_device(exe, prepare));
  TRY(gpu_on_each_device(exe, join));
  return gpu_on_each_device(exe, warm_up);
}

/* Aborting frees an idle communicator just as destroying would, and also one that is stuck. */
void gpu_disconnect(meshc_executable *exe, int device) {
  const cuda_libraries *api = gpu_api(exe->client);
  gpu_instance *instance = gpu_instance_of(exe, device);
  for (size_t i = 0; i <= exe->program->n_groups; i++)
    if (nth_comm(exe, device, i)) api->ncclCommAbort(nth_comm(exe, device, i));
  for (int i = 0; i < exe->collectives.count; i++)
    if (instance->collective_done[i]) api->cuEventDestroy(instance->collective_done[i]);
  memset(instance->comms, 0, exe->program->n_groups * sizeof(ncclComm_t));
  memset(instance->collective_done, 0, exe->collectives.count * sizeof(CUevent));
  instance->world = NULL;
}
