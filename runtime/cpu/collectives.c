/* Collectives between CPU devices. The group meets, each device moves its share straight between
 * the devices' memories, and the group meets again. A reduction goes in rank order and each element
 * is reduced by one device, so the result is the same on all of them and in every run. */
#include <stdlib.h>

#include "base/integers.h"
#include "runtime/cpu/cpu.h"

enum { TASK_BYTES = 128 << 10 };

typedef struct {
  const device_run *run;
  const Mexe__Collective *collective;
  cpu_arrivals arrivals;
  const permutation_table *permutation; /* Or else a group. */
  shard_axes group;
  int size, rank;
  uint64_t meeting;
  int64_t first, end; /* The bytes of the inputs that this device reduces. */
} participant;

static int peer(const participant *p, int rank) {
  return shard_peer(p->group, p->run->device, rank);
}

static const char *input_of(const participant *p, int rank) {
  return run_address_on(p->run, peer(p, rank), p->collective->input);
}

meshc_error *cpu_arrivals_create(const meshc_executable *exe, cpu_arrivals *out) {
  int64_t kinds = max64(1, (int64_t)(exe->program->n_groups + exe->program->n_permutations));
  size_t row_bytes = round_up(kinds * (int64_t)sizeof *out->counts, CACHE_LINE);
  out->per_device = row_bytes / sizeof *out->counts;
  out->counts = aligned_alloc(CACHE_LINE, exe->num_devices * row_bytes);
  if (!out->counts) return error_out_of_memory();
  memset(out->counts, 0, exe->num_devices * row_bytes);
  return NULL;
}

static _Atomic uint64_t *count_of(const participant *p, int device) {
  size_t first = p->permutation ? p->run->executable->program->n_groups : 0;
  return &p->arrivals.counts[device * p->arrivals.per_device + first + p->collective->peers];
}

static bool has_arrived(const participant *p, int device) {
  return device < 0 || *count_of(p, device) >= p->meeting;
}

static bool all_have_arrived(const void *context) {
  const participant *p = context;
  if (p->permutation)
    return has_arrived(p, p->permutation->source[p->run->device]) &&
           has_arrived(p, p->permutation->target[p->run->device]);
  for (int rank = 0; rank < p->size; rank++)
    if (!has_arrived(p, peer(p, rank))) return false;
  return true;
}

/* Peers come to the same meetings in the same order, so counting them is enough. In a group only
 * the last to arrive wakes the others; in a permutation, anyone may be the last for a neighbour. */
static void meet(participant *p) {
  workers *pool = p->run->executable->client->workers;
  p->meeting = ++*count_of(p, p->run->device);
  bool is_last = all_have_arrived(p);
  if (is_last || p->permutation) workers_notify(pool);
  if (!is_last) workers_wait(pool, p->run->device, all_have_arrived, p);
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

static void reduce_block(const participant *p, int64_t offset, int count) {
  const Mexe__Collective *collective = p->collective;
  const cpu_reducer *reducer = cpu_reducer_for((dtype)collective->type);
  cpu_totals totals;
  reducer->start(&totals, input_of(p, 0) + offset, count);
  for (int rank = 1; rank < p->size; rank++)
    reducer->combine[collective->reduction](&totals, input_of(p, rank) + offset, count);
  if (collective->kind == MEXE__COLLECTIVE__KIND__REDUCE_SCATTER) {
    reducer->finish(&totals, run_address(p->run, collective->output) + (offset - p->first), count);
    return;
  }
  for (int rank = 0; rank < p->size; rank++)
    reducer->finish(&totals, run_address_on(p->run, peer(p, rank), collective->output) + offset,
                    count);
}

static void reduce_task(const void *context, uint32_t task, int worker) {
  (void)worker;
  const participant *p = context;
  int64_t width = dtype_bytes((dtype)p->collective->type);
  int64_t first = p->first + (int64_t)task * TASK_BYTES, end = min64(first + TASK_BYTES, p->end);
  for (int64_t offset = first; offset < end; offset += CPU_REDUCE_BLOCK * width)
    reduce_block(p, offset, (int)min64(CPU_REDUCE_BLOCK, (end - offset) / width));
}

static void reduce_share(participant *p, int64_t share) {
  int64_t total = (int64_t)p->collective->input->bytes;
  p->first = min64(p->rank * share, total);
  p->end = min64(p->first + share, total);
  share_bytes(p->run, reduce_task, p, p->end - p->first);
}

/* Fills the output with an equal part from each rank, taken `offset` bytes into its input. */
static void gather_parts(const participant *p, size_t offset) {
  char *output = run_address(p->run, p->collective->output);
  size_t part = p->collective->output->bytes / p->size;
  for (int rank = 0; rank < p->size; rank++)
    cpu_copy(p->run, output + rank * part, input_of(p, rank) + offset, part);
}

static void receive_permuted(const participant *p) {
  const Mexe__Collective *collective = p->collective;
  int source = p->permutation->source[p->run->device];
  char *output = run_address(p->run, collective->output);
  if (source < 0)
    memset(output, 0, collective->output->bytes);
  else
    cpu_copy(p->run, output, run_address_on(p->run, source, collective->input),
             collective->output->bytes);
}

static void move_share(participant *p) {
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
    default: break; /* A permute has no group. */
  }
}

void cpu_run_collective(const device_run *run, const Mexe__Collective *collective,
                        cpu_arrivals arrivals) {
  participant p = {run, collective, arrivals};
  bool is_permute = collective->kind == MEXE__COLLECTIVE__KIND__PERMUTE;
  if (is_permute) {
    p.permutation = &run->executable->permutations[collective->peers];
  } else {
    p.group = run->executable->groups[collective->peers];
    p.size = shard_axes_size(p.group);
    p.rank = shard_position(p.group, run->device);
  }
  meet(&p);
  if (is_permute)
    receive_permuted(&p);
  else
    move_share(&p);
  meet(&p);
}
