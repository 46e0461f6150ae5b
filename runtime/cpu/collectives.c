/* Collectives between CPU devices. The group's devices on this host meet, each moves its share
 * straight between their memories, and they meet again. A reduction goes in rank order and each
 * element is reduced by one device, so the result is the same on all of them and in every run. */
#include <stdlib.h>

#include "base/integers.h"
#include "runtime/cpu/collective.h"

enum { TASK_BYTES = 128 << 10 };

meshc_error *cpu_arrivals_create(const meshc_executable *exe, cpu_arrivals *out) {
  int64_t kinds = max64(1, (int64_t)(exe->program->n_groups + exe->program->n_permutations));
  size_t row_bytes = round_up(kinds * (int64_t)sizeof *out->counts, CACHE_LINE);
  out->per_device = row_bytes / sizeof *out->counts;
  out->counts = aligned_alloc(CACHE_LINE, exe->num_devices * row_bytes);
  if (!out->counts) return error_out_of_memory();
  cpu_arrivals_reset(exe, *out);
  return NULL;
}

void cpu_arrivals_reset(const meshc_executable *exe, cpu_arrivals arrivals) {
  memset(arrivals.counts, 0, exe->num_devices * arrivals.per_device * sizeof *arrivals.counts);
}

typedef struct {
  const participant *p;
  cpu_arrivals arrivals;
  uint64_t number;
} meeting;

static _Atomic uint64_t *count_of(const meeting *m, int local) {
  size_t first = m->p->permutation ? m->p->run->executable->program->n_groups : 0;
  return &m->arrivals.counts[local * m->arrivals.per_device + first + m->p->collective->peers];
}

static bool is_late(const meeting *m, int device) {
  int local = local_number(m->p, device);
  return local >= 0 && *count_of(m, local) < m->number;
}

/* -1 if all have come. */
static int first_latecomer(const meeting *m) {
  const participant *p = m->p;
  if (p->permutation) {
    int source = p->permutation->source[p->device], target = p->permutation->target[p->device];
    return is_late(m, source) ? source : is_late(m, target) ? target : -1;
  }
  for (int rank = 0; rank < p->size; rank++)
    if (is_late(m, peer_at(p, rank))) return peer_at(p, rank);
  return -1;
}

static bool all_have_arrived(const void *m) { return first_latecomer(m) < 0; }

/* Peers come to the same meetings in the same order, so counting them is enough. In a group only
 * the last to arrive wakes the others; in a permutation, anyone may be the last for a neighbour.
 * A latecomer may be waiting for another host, and its error should then be the first. */
static meshc_error *meet(meeting *m) {
  const device_run *run = m->p->run;
  const meshc_client *client = run->executable->client;
  m->number = ++*count_of(m, run->device);
  bool is_last = all_have_arrived(m);
  if (is_last || m->p->permutation) workers_notify(client->workers);
  double timeout = client->config.timeout_seconds * (run->executable->hosts ? 2 : 1);
  if (is_last || workers_wait(client->workers, run->device, all_have_arrived, m, timeout))
    return NULL;
  int late = first_latecomer(m);
  TRY(workers_check(client->workers));
  if (late < 0) return NULL;
  return error_new(MESHC_DEVICE_FAILURE, "device %d has not come to a collective after %g s", late,
                   timeout);
}

static void share_bytes(const device_run *run, workers_task_fn *task, const void *context,
                        int64_t bytes) {
  workers_share(run->executable->client->workers, run->device, task, context,
                (uint32_t)ceil_div(bytes, TASK_BYTES));
}

typedef struct {
  char *to;
  const char *from;
  int64_t size;
} transfer;

static void copy_task(const void *context, uint32_t task, int worker) {
  (void)worker;
  const transfer *t = context;
  int64_t offset = (int64_t)task * TASK_BYTES;
  memcpy(t->to + offset, t->from + offset, min64(TASK_BYTES, t->size - offset));
}

void cpu_copy(const device_run *run, void *to, const void *from, size_t size) {
  share_bytes(run, copy_task, &(transfer){to, from, (int64_t)size}, (int64_t)size);
}

/* The bytes of the inputs that one device reduces. */
typedef struct {
  const participant *p;
  int64_t first, end;
} share;

static void reduce_block(const share *s, int64_t offset, int count) {
  const participant *p = s->p;
  const cpu_reducer *reducer = cpu_reducer_for((dtype)p->collective->type);
  cpu_totals totals;
  reducer->start(&totals, input_of(p, peer_at(p, 0)) + offset, count);
  for (int rank = 1; rank < p->size; rank++)
    reducer->combine[p->collective->reduction](&totals, input_of(p, peer_at(p, rank)) + offset,
                                               count);
  if (p->collective->kind == MEXE__COLLECTIVE__KIND__REDUCE_SCATTER) {
    reducer->finish(&totals, output_of(p, p->device) + (offset - s->first), count);
    return;
  }
  for (int rank = 0; rank < p->size; rank++)
    reducer->finish(&totals, output_of(p, peer_at(p, rank)) + offset, count);
}

static void reduce_task(const void *context, uint32_t task, int worker) {
  (void)worker;
  const share *s = context;
  int64_t width = dtype_bytes((dtype)s->p->collective->type);
  int64_t first = s->first + (int64_t)task * TASK_BYTES, end = min64(first + TASK_BYTES, s->end);
  for (int64_t offset = first; offset < end; offset += CPU_REDUCE_BLOCK * width)
    reduce_block(s, offset, (int)min64(CPU_REDUCE_BLOCK, (end - offset) / width));
}

static void reduce_share(const participant *p, int64_t bytes) {
  int64_t total = (int64_t)p->collective->input->bytes, first = min64(p->rank * bytes, total);
  share s = {p, first, min64(first + bytes, total)};
  share_bytes(p->run, reduce_task, &s, s.end - s.first);
}

/* Fills the output with an equal part from each rank here, taken `offset` bytes into its input. */
static void gather_parts(const participant *p, size_t offset) {
  size_t part = p->collective->output->bytes / p->size;
  for (int rank = 0; rank < p->size; rank++)
    if (local_number(p, peer_at(p, rank)) >= 0)
      cpu_copy(p->run, output_of(p, p->device) + rank * part,
               input_of(p, peer_at(p, rank)) + offset, part);
}

static void receive_permuted(const participant *p) {
  int source = p->permutation->source[p->device];
  size_t size = p->collective->output->bytes;
  if (source < 0) memset(output_of(p, p->device), 0, size);
  if (local_number(p, source) >= 0)
    cpu_copy(p->run, output_of(p, p->device), input_of(p, source), size);
}

static void move_share(const participant *p) {
  int64_t output_bytes = (int64_t)p->collective->output->bytes;
  switch (p->collective->kind) {
    case MEXE__COLLECTIVE__KIND__ALL_GATHER: gather_parts(p, 0); break;
    case MEXE__COLLECTIVE__KIND__ALL_TO_ALL:
      gather_parts(p, p->rank * (output_bytes / p->size));
      break;
    case MEXE__COLLECTIVE__KIND__REDUCE_SCATTER: reduce_share(p, output_bytes); break;
    case MEXE__COLLECTIVE__KIND__ALL_REDUCE:
      reduce_share(p, round_up(ceil_div(output_bytes, p->size), CACHE_LINE));
      break;
    default: receive_permuted(p);
  }
}

static meshc_error *move_share_among_hosts(const participant *p) {
  if (p->permutation || p->collective->kind == MEXE__COLLECTIVE__KIND__ALL_TO_ALL) {
    move_share(p);
    return cpu_exchange_across_hosts(p);
  }
  int num_local = 0, first_local = 0;
  for (int rank = p->size - 1; rank >= 0; rank--)
    if (local_number(p, peer_at(p, rank)) >= 0) num_local++, first_local = rank;
  if (num_local < p->size) return first_local == p->rank ? cpu_combine_across_hosts(p) : NULL;
  move_share(p);
  return NULL;
}

meshc_error *cpu_run_collective(const device_run *run, const Mexe__Collective *collective,
                                cpu_arrivals arrivals) {
  const meshc_executable *exe = run->executable;
  participant p = {run, collective, .device = exe->positions[run->device]};
  if (collective->kind == MEXE__COLLECTIVE__KIND__PERMUTE) {
    p.permutation = &exe->permutations[collective->peers];
  } else {
    p.group = exe->groups[collective->peers];
    p.size = shard_axes_size(p.group);
    p.rank = shard_position(p.group, p.device);
  }
  meeting m = {&p, arrivals};
  TRY(meet(&m));
  if (exe->hosts)
    TRY(move_share_among_hosts(&p));
  else
    move_share(&p);
  return meet(&m);
}
