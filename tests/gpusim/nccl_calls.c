/* The stand-in for NCCL, part two: collectives, sends and receives.
 *
 * A group of calls is posted when it reaches the head of its stream, and holds the stream until
 * each call has met its counterparts. Nothing is buffered, so ranks that disagree on the order
 * never finish, as with NCCL. Ranks that meet but disagree on anything else fail the machine.
 * GPUSIM_STALL_RANK names a rank that never answers. */
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "tests/gpusim/nccl_comm.h"
#include "tests/gpusim/ptx/types.h"

enum { CONNECTION_BYTES = 12 * SIM_MIB, MAX_GROUP = 2 * SIM_MAX_DEVICES };

typedef enum { ALL_REDUCE, REDUCE_SCATTER, ALL_GATHER, SEND, RECEIVE } call_kind;

struct nccl_call {
  call_kind kind;
  const void *input, *output;
  size_t count;
  ncclDataType_t type;
  ncclRedOp_t op;
  int peer;
  bool is_done;
};

typedef struct {
  sim_work work;
  ncclComm_t comm;
  int num_calls;
  nccl_call calls[];
} queued_group;

static _Thread_local struct {
  int depth, num_calls;
  ncclComm_t comm;
  CUstream stream;
  nccl_call calls[MAX_GROUP];
} open_group;

static const ptx_type *type_of(const nccl_call *call) {
  static const char *const names[] = {
      [ncclInt8] = "s8",     [ncclUint8] = "u8",     [ncclInt32] = "s32",   [ncclUint32] = "u32",
      [ncclInt64] = "s64",   [ncclUint64] = "u64",   [ncclFloat16] = "f16", [ncclFloat32] = "f32",
      [ncclFloat64] = "f64", [ncclBfloat16] = "bf16"};
  return ptx_find_type(names[call->type]);
}

static size_t part_bytes(const nccl_call *call) {
  return call->count * ptx_type_bytes(type_of(call));
}

/* Each step rounds to the element type, as a ring does. */
static uint64_t combine(const ptx_type *type, ncclRedOp_t op, uint64_t a, uint64_t b) {
  if (type->kind == PTX_FLOAT) {
    double x = ptx_float_value(a, type), y = ptx_float_value(b, type);
    double results[] = {
        [ncclSum] = x + y, [ncclProd] = x * y, [ncclMax] = fmax(x, y), [ncclMin] = fmin(x, y)};
    return ptx_float_bits(results[op], type, PTX_NEAREST);
  }
  uint64_t sign = type->kind == PTX_SIGNED ? UINT64_C(1) << (type->bits - 1) : 0;
  bool less = (a ^ sign) < (b ^ sign);
  uint64_t results[] = {
      [ncclSum] = a + b, [ncclProd] = a * b, [ncclMax] = less ? b : a, [ncclMin] = less ? a : b};
  return results[op];
}

static void reduce_into(uint8_t *total, const uint8_t *part, size_t bytes, const nccl_call *call) {
  const ptx_type *type = type_of(call);
  for (size_t size = ptx_type_bytes(type), at = 0; at < bytes; at += size) {
    uint64_t a = 0, b = 0;
    memcpy(&a, total + at, size);
    memcpy(&b, part + at, size);
    a = combine(type, call->op, a, b);
    memcpy(total + at, &a, size);
  }
}

static void run_collective(const nccl_clique *clique) {
  const nccl_call *call = clique->ranks[0]->posted;
  size_t part = part_bytes(call), whole = call->kind == ALL_REDUCE ? part : part * clique->size;
  uint8_t *total = sim_new(whole), *input = sim_new(whole);
  for (int r = 0; r < clique->size; r++) {
    ncclComm_t comm = clique->ranks[r];
    uint64_t address = (uintptr_t)comm->posted->input;
    if (call->kind == ALL_GATHER) {
      sim_read(comm->device, address, total + r * part, part);
    } else {
      sim_read(comm->device, address, r ? input : total, whole);
      if (r) reduce_into(total, input, whole, call);
    }
  }
  bool scatters = call->kind == REDUCE_SCATTER;
  for (int r = 0; r < clique->size; r++) {
    ncclComm_t comm = clique->ranks[r];
    sim_write(comm->device, (uintptr_t)comm->posted->output, total + (scatters ? r * part : 0),
              scatters ? part : whole);
    comm->posted->is_done = true;
  }
  free(total);
  free(input);
}

static bool agree(const nccl_call *a, const nccl_call *b) {
  SIM_REQUIRE(a->count == b->count && a->type == b->type && a->op == b->op, false);
  return true;
}

static void try_collective(ncclComm_t comm, const nccl_call *call) {
  const nccl_clique *clique = comm->clique;
  for (int r = 0; r < clique->size; r++) {
    ncclComm_t other = clique->ranks[r];
    if (!other->num_posted || other->posted->is_done || other->posted->kind >= SEND) return;
    if (other->posted->kind != call->kind)
      sim_fail("ranks %d and %d issued different collectives", comm->rank, r);
    if (sim_has_failed() || !agree(call, other->posted)) return;
  }
  run_collective(clique);
}

static void try_transfer(ncclComm_t comm, nccl_call *call) {
  ncclComm_t peer = comm->clique->ranks[call->peer];
  bool sends = call->kind == SEND;
  for (nccl_call *other = peer->posted; other < peer->posted + peer->num_posted; other++) {
    if (other->is_done || other->kind != (sends ? RECEIVE : SEND) || other->peer != comm->rank)
      continue;
    if (!agree(call, other)) return;
    size_t bytes = part_bytes(call);
    void *data = sim_new(bytes);
    sim_read((sends ? comm : peer)->device, (uintptr_t)(sends ? call : other)->input, data, bytes);
    sim_write((sends ? peer : comm)->device, (uintptr_t)(sends ? other : call)->output, data,
              bytes);
    free(data);
    call->is_done = other->is_done = true;
    return;
  }
}

static bool try_group(sim_work *work) {
  queued_group *group = (queued_group *)work;
  ncclComm_t comm = group->comm;
  if (comm->is_aborted) return true;
  if (comm->rank == sim_setting("GPUSIM_STALL_RANK", -1)) return false;
  if (comm->num_posted && comm->posted != group->calls)
    return sim_fail("one communicator is in use on two streams at once");
  comm->posted = group->calls;
  comm->num_posted = group->num_calls;
  bool all_done = true;
  for (nccl_call *call = group->calls; call < group->calls + group->num_calls; call++) {
    if (!call->is_done && call->kind < SEND) try_collective(comm, call);
    if (!call->is_done && call->kind >= SEND) try_transfer(comm, call);
    all_done &= call->is_done;
  }
  if (all_done) comm->num_posted = 0;
  return all_done;
}

/* Like NCCL, a rank takes memory for a connection when it first uses it. */
static bool open_connection(ncclComm_t comm, const nccl_call *call) {
  bool *connected = &comm->connected[call->kind < SEND ? SIM_MAX_DEVICES : call->peer];
  if (*connected) return true;
  if (!sim_charge(comm->device, CONNECTION_BYTES)) return false;
  comm->charged_bytes += CONNECTION_BYTES;
  return *connected = true;
}

ncclResult_t ncclGroupStart(void) {
  open_group.depth++;
  return ncclSuccess;
}

ncclResult_t ncclGroupEnd(void) {
  SIM_LOCKED;
  SIM_REQUIRE(open_group.depth > 0, ncclInvalidUsage);
  int count = open_group.num_calls;
  if (--open_group.depth || !count) return ncclSuccess;
  open_group.num_calls = 0;
  for (int i = 0; i < count; i++) {
    SIM_REQUIRE(count == 1 || open_group.calls[i].kind >= SEND, ncclInvalidUsage);
    if (!open_connection(open_group.comm, &open_group.calls[i])) return ncclUnhandledCudaError;
  }
  queued_group *group = sim_new(sizeof *group + count * sizeof(nccl_call));
  *group = (queued_group){{try_group}, open_group.comm, count};
  memcpy(group->calls, open_group.calls, count * sizeof(nccl_call));
  return sim_enqueue(open_group.stream, &group->work) ? ncclSuccess : ncclInvalidUsage;
}

/* Buffers may overlap only in the one way that NCCL defines as in place. */
static bool overlap_is_legal(const nccl_call *call, ncclComm_t comm) {
  uint64_t input = (uintptr_t)call->input, output = (uintptr_t)call->output;
  uint64_t part = part_bytes(call), whole = part * comm->clique->size, own = part * comm->rank;
  switch (call->kind) {
    case ALL_REDUCE: return input == output || !sim_overlap(input, part, output, part);
    case ALL_GATHER: return input == output + own || !sim_overlap(input, part, output, whole);
    case REDUCE_SCATTER: return output == input + own || !sim_overlap(input, whole, output, part);
    default: break;
  }
  for (int i = 0; i < open_group.num_calls; i++) {
    const nccl_call *other = &open_group.calls[i];
    if ((call->kind == RECEIVE || other->kind == RECEIVE) &&
        sim_overlap(input | output, part, (uintptr_t)other->input | (uintptr_t)other->output,
                    part_bytes(other)))
      return false;
  }
  return true;
}

static ncclResult_t issue(nccl_call call, ncclComm_t comm, CUstream stream) {
  SIM_REQUIRE(comm && !comm->is_aborted && comm->device == sim_current_device(), ncclInvalidUsage);
  SIM_REQUIRE(call.type >= 0 && call.type <= ncclBfloat16, ncclInvalidUsage);
  SIM_REQUIRE(call.op >= 0 && call.op <= ncclMin && call.count > 0, ncclInvalidUsage);
  SIM_REQUIRE(call.peer >= 0 && call.peer < comm->clique->size, ncclInvalidUsage);
  SIM_REQUIRE(overlap_is_legal(&call, comm) && open_group.num_calls < MAX_GROUP, ncclInvalidUsage);
  SIM_REQUIRE(!open_group.num_calls || (open_group.comm == comm && open_group.stream == stream),
              ncclInvalidUsage);
  ncclGroupStart();
  open_group.comm = comm;
  open_group.stream = stream;
  open_group.calls[open_group.num_calls++] = call;
  return ncclGroupEnd();
}

ncclResult_t ncclAllReduce(const void *input, void *output, size_t count, ncclDataType_t type,
                           ncclRedOp_t op, ncclComm_t comm, CUstream stream) {
  return issue((nccl_call){ALL_REDUCE, input, output, count, type, op}, comm, stream);
}

ncclResult_t ncclReduceScatter(const void *input, void *output, size_t count, ncclDataType_t type,
                               ncclRedOp_t op, ncclComm_t comm, CUstream stream) {
  return issue((nccl_call){REDUCE_SCATTER, input, output, count, type, op}, comm, stream);
}

ncclResult_t ncclAllGather(const void *input, void *output, size_t count, ncclDataType_t type,
                           ncclComm_t comm, CUstream stream) {
  return issue((nccl_call){ALL_GATHER, input, output, count, type}, comm, stream);
}

ncclResult_t ncclSend(const void *input, size_t count, ncclDataType_t type, int peer,
                      ncclComm_t comm, CUstream stream) {
  return issue((nccl_call){SEND, input, NULL, count, type, .peer = peer}, comm, stream);
}

ncclResult_t ncclRecv(void *output, size_t count, ncclDataType_t type, int peer, ncclComm_t comm,
                      CUstream stream) {
  return issue((nccl_call){RECEIVE, NULL, output, count, type, .peer = peer}, comm, stream);
}
