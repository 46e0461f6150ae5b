/* The stand-in for NCCL: running a group of calls, as transfers between pairs of ranks.
 *
 * A group starts when it reaches the head of its stream, and holds the stream until its peers have
 * taken all that it sent. So a rank whose peer never comes never finishes, as with NCCL. Ranks that
 * meet but disagree on anything fail the machine. */
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "tests/gpusim/nccl_comm.h"
#include "tests/gpusim/ptx/types.h"

/* A reduction takes its ranks' parts in order, so that every run gives the same sum. */
typedef enum { SENDING, STORING, REDUCING } role;

typedef struct {
  const nccl_call *call;
  role role;
  int peer;
  uint64_t address;
  size_t bytes, moved;
  bool is_posted; /* Its last chunk has gone into the mailbox. */
  bool is_done;
} transfer;

/* An all-reduce is a reduce-scatter and then an all-gather. The rest have one round. */
typedef struct exchange {
  const nccl_group *group;
  bool is_gathering, is_waiting;
  unsigned last_bell;
  int num_transfers;
  transfer transfers[MAX_GROUP];
  uint8_t total[]; /* Of this rank's part of a reduction. */
} exchange;

static const ptx_type *type_of(ncclDataType_t type) {
  static const char *const names[] = {
      [ncclInt8] = "s8",     [ncclUint8] = "u8",     [ncclInt32] = "s32",   [ncclUint32] = "u32",
      [ncclInt64] = "s64",   [ncclUint64] = "u64",   [ncclFloat16] = "f16", [ncclFloat32] = "f32",
      [ncclFloat64] = "f64", [ncclBfloat16] = "bf16"};
  return ptx_find_type(names[type]);
}

size_t nccl_element_bytes(ncclDataType_t type) { return ptx_type_bytes(type_of(type)); }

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

static void reduce_into(uint8_t *total, const uint8_t *part, size_t bytes, call_terms terms) {
  const ptx_type *type = type_of(terms.type);
  for (size_t size = ptx_type_bytes(type), at = 0; at < bytes; at += size) {
    uint64_t a = 0, b = 0;
    memcpy(&a, total + at, size);
    memcpy(&b, part + at, size);
    a = combine(type, terms.op, a, b);
    memcpy(total + at, &a, size);
  }
}

/* A rank's share of the larger side of a collective, in bytes. */
typedef struct {
  size_t offset, size;
} part;

static part part_of(ncclComm_t comm, const nccl_call *call, int rank) {
  size_t whole = call->terms.count * (call->terms.kind == ALL_REDUCE ? 1 : comm->size);
  size_t first = whole * rank / comm->size, end = whole * (rank + 1) / comm->size;
  size_t element = nccl_element_bytes(call->terms.type);
  return (part){first * element, (end - first) * element};
}

static void add(exchange *e, transfer t) { e->transfers[e->num_transfers++] = t; }

static void plan_scatter(ncclComm_t comm, const nccl_call *call) {
  part own = part_of(comm, call, comm->rank);
  uint64_t result = call->output + (call->terms.kind == ALL_REDUCE ? own.offset : 0);
  for (int r = 0; r < comm->size; r++) {
    part theirs = part_of(comm, call, r);
    add(comm->exchange, (transfer){call, SENDING, r, call->input + theirs.offset, theirs.size});
    add(comm->exchange, (transfer){call, REDUCING, r, result, own.size});
  }
}

static void plan_gather(ncclComm_t comm, const nccl_call *call) {
  part own = part_of(comm, call, comm->rank);
  uint64_t source = call->terms.kind == ALL_REDUCE ? call->output + own.offset : call->input;
  comm->exchange->is_gathering = true;
  comm->exchange->num_transfers = 0;
  for (int r = 0; r < comm->size; r++) {
    part theirs = part_of(comm, call, r);
    add(comm->exchange, (transfer){call, SENDING, r, source, own.size});
    add(comm->exchange, (transfer){call, STORING, r, call->output + theirs.offset, theirs.size});
  }
}

static void plan(ncclComm_t comm, const nccl_group *group) {
  const nccl_call *call = group->calls;
  bool reduces = call->terms.kind == ALL_REDUCE || call->terms.kind == REDUCE_SCATTER;
  comm->exchange = sim_new(sizeof(exchange) + (reduces ? part_of(comm, call, comm->rank).size : 0));
  comm->exchange->group = group;
  if (reduces) plan_scatter(comm, call);
  if (call->terms.kind == ALL_GATHER) plan_gather(comm, call);
  for (; call < group->calls + group->num_calls && call->terms.kind >= SEND; call++)
    add(comm->exchange, (transfer){call, call->terms.kind == SEND ? SENDING : STORING, call->peer,
                                   call->input | call->output,
                                   call->terms.count * nccl_element_bytes(call->terms.type)});
}

static mailbox *mailbox_of(ncclComm_t comm, int from, int to) {
  return &comm->room->mailboxes[comm->world_ranks[from] * comm->world_size + comm->world_ranks[to]];
}

static atomic_uint *bell_of(ncclComm_t comm, int rank) {
  return &comm->room->seats[comm->world_ranks[rank]].bell;
}

static size_t next_chunk_bytes(const transfer *t) {
  return t->bytes - t->moved < CHUNK_BYTES ? t->bytes - t->moved : CHUNK_BYTES;
}

static bool try_send(ncclComm_t comm, transfer *t) {
  mailbox *box = mailbox_of(comm, comm->rank, t->peer);
  if (box->is_full) return false;
  if (t->is_posted) return t->is_done = true;
  size_t bytes = next_chunk_bytes(t);
  if (bytes && !sim_read(comm->device, t->address + t->moved, box->chunk, bytes)) return false;
  t->moved += bytes;
  t->is_posted = t->moved == t->bytes;
  box->terms = t->call->terms;
  box->is_full = true;
  ++*bell_of(comm, t->peer);
  return true;
}

static bool agree(ncclComm_t comm, int peer, call_terms ours, call_terms theirs) {
  if (theirs.kind != (ours.kind == RECEIVE ? SEND : ours.kind))
    return sim_fail("ranks %d and %d issued different collectives", comm->rank, peer);
  if (ours.capture != theirs.capture)
    return sim_fail("ranks %d and %d do not run a collective from the same capture", comm->rank,
                    peer);
  SIM_REQUIRE(ours.count == theirs.count && ours.type == theirs.type && ours.op == theirs.op,
              false);
  return true;
}

static bool try_receive(ncclComm_t comm, transfer *t) {
  mailbox *box = mailbox_of(comm, t->peer, comm->rank);
  if (!box->is_full || !agree(comm, t->peer, t->call->terms, box->terms)) return false;
  size_t bytes = next_chunk_bytes(t);
  const uint8_t *result = box->chunk;
  if (t->role == REDUCING) {
    uint8_t *total = comm->exchange->total + t->moved;
    if (t->peer == 0)
      memcpy(total, box->chunk, bytes);
    else
      reduce_into(total, box->chunk, bytes, box->terms);
    result = t->peer == comm->size - 1 ? total : NULL;
  }
  if (result && bytes) sim_write(comm->device, t->address + t->moved, result, bytes);
  t->moved += bytes;
  t->is_done = t->moved == t->bytes;
  box->is_full = false;
  ++*bell_of(comm, t->peer);
  return true;
}

/* Transfers that share a mailbox take turns, and so do all those of a reduction. */
static sim_progress advance_round(ncclComm_t comm) {
  exchange *e = comm->exchange;
  unsigned bell = *bell_of(comm, comm->rank);
  if (e->is_waiting && bell == e->last_bell) return SIM_BLOCKED;
  bool is_busy[REDUCING + 1][SIM_MAX_DEVICES] = {0}, all_done = true, any_moved = false;
  for (transfer *t = e->transfers; t < e->transfers + e->num_transfers; t++) {
    if (t->is_done) continue;
    bool *busy = &is_busy[t->role][t->role == REDUCING ? 0 : t->peer];
    if (!*busy) any_moved |= t->role == SENDING ? try_send(comm, t) : try_receive(comm, t);
    *busy |= !t->is_done;
    all_done &= t->is_done;
  }
  e->last_bell = bell;
  e->is_waiting = !any_moved;
  return all_done ? SIM_DONE : any_moved ? SIM_ADVANCED : SIM_BLOCKED;
}

/* NCCL may register a captured call's buffers with the network for as long as the graph lives. So
 * it is not enough for a new allocation to have the old one's address. */
static bool may_start(ncclComm_t comm, const nccl_group *group) {
  for (const nccl_call *call = group->calls; call < group->calls + group->num_calls; call++) {
    if (nccl_stalls(comm, (long)call->terms.count)) return false;
    if (call->allocations[0] != sim_allocation_id(comm->device, call->input) ||
        call->allocations[1] != sim_allocation_id(comm->device, call->output))
      return sim_fail("a collective's buffer has been freed since it was issued or captured");
  }
  return true;
}

sim_progress nccl_advance_group(sim_work *work) {
  const nccl_group *group = (nccl_group *)work;
  ncclComm_t comm = (ncclComm_t)work->subject;
  if (comm->is_aborted) return SIM_DONE;
  if (!comm->exchange) {
    if (!may_start(comm, group)) return SIM_BLOCKED;
    plan(comm, group);
  }
  if (comm->exchange->group != group) {
    sim_fail("one communicator is in use on two streams at once");
    return SIM_BLOCKED;
  }
  sim_progress progress = advance_round(comm);
  if (progress != SIM_DONE) return progress;
  if (group->calls->terms.kind == ALL_REDUCE && !comm->exchange->is_gathering) {
    plan_gather(comm, group->calls);
    return SIM_ADVANCED;
  }
  free(comm->exchange);
  comm->exchange = NULL;
  return SIM_DONE;
}
