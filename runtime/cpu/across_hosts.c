/* The part of a collective that crosses between hosts. No byte crosses twice: a host totals its own
 * devices' inputs before it sends them, and receives a gathered piece once for all of them.
 *
 * Each device of a group has one piece. An all-reduce is cut into such pieces too, which are first
 * reduced on their device's host and then gathered. Totals go in order of rank, so with one device
 * of the group on each host the result is that of a single process, bit for bit. */
#include <stdlib.h>

#include "base/integers.h"
#include "runtime/cpu/collective.h"

enum { STAGING_BYTES = 4 << 20, SMALLEST_SLOT = 4 << 10 };

/* A reduction sends fewer than one slot for each device, and receives fewer than that again. */
static int64_t most_transfers(int64_t mesh_size) { return 2 * mesh_size; }

meshc_error *cpu_staging_create(int num_devices, int num_hosts, cpu_staging *out) {
  int64_t mesh_size = (int64_t)num_devices * num_hosts;
  out->bytes =
      aligned_alloc(CACHE_LINE, max64(STAGING_BYTES, most_transfers(mesh_size) * SMALLEST_SLOT));
  out->transfers = calloc(most_transfers(mesh_size), sizeof *out->transfers);
  out->leaders = calloc(num_hosts, sizeof *out->leaders);
  out->hosts = calloc(num_hosts, sizeof *out->hosts);
  out->sources = calloc(mesh_size, sizeof *out->sources);
  bool is_whole = out->bytes && out->transfers && out->leaders && out->hosts && out->sources;
  return is_whole ? NULL : error_out_of_memory();
}

void cpu_staging_destroy(cpu_staging *staging) {
  free(staging->bytes);
  free(staging->transfers);
  free(staging->leaders);
  free(staging->hosts);
  free((void *)staging->sources);
}

typedef struct {
  const participant *p;
  meshc_hosts *hosts;
  cpu_staging room;
  int devices_each, own_host;
  int num_transfers;

  /* The group's hosts are in `room.hosts`, in order of the first rank that each has. That rank's
   * device is the host's leader. */
  int num_hosts, num_local;
  int64_t piece, total; /* Bytes. The last pieces may be short, or empty. */
} crossing;

static crossing begin_crossing(const participant *p) {
  const meshc_executable *exe = p->run->executable;
  meshc_hosts *hosts = exe->hosts;
  return (crossing){p, hosts, cpu_staging_of(p->run), exe->num_devices, hosts_rank(hosts)};
}

static void add_transfer(crossing *c, bool sends, int device, char *data, int64_t size) {
  int seat = c->p->run->executable->seats[device];
  int own = c->p->run->device, theirs = seat % c->devices_each;
  int tag = hosts_device_tag(c->p->run->executable->fingerprint.hash, sends ? own : theirs,
                             sends ? theirs : own);
  if (size > 0)
    c->room.transfers[c->num_transfers++] =
        (host_transfer){seat / c->devices_each, tag, sends, data, size};
}

static meshc_error *carry_out(crossing *c) {
  int count = c->num_transfers;
  c->num_transfers = 0;
  return hosts_exchange(c->hosts, c->room.transfers, count);
}

static void swap_with(crossing *c, int target, int source, int64_t offset, int64_t size) {
  const participant *p = c->p;
  if (source >= 0 && local_number(p, source) < 0)
    add_transfer(c, false, source, output_of(p, p->device) + offset, size);
  if (target >= 0 && local_number(p, target) < 0)
    add_transfer(c, true, target, input_of(p, p->device) + offset, size);
}

meshc_error *cpu_exchange_across_hosts(const participant *p) {
  crossing c = begin_crossing(p);
  int64_t part = (int64_t)p->collective->output->bytes / (p->permutation ? 1 : p->size);
  for (int64_t done = 0; done < part; done += TRANSFER_MAX_BYTES) {
    int64_t size = min64(part - done, TRANSFER_MAX_BYTES);
    if (p->permutation)
      swap_with(&c, p->permutation->target[p->device], p->permutation->source[p->device], done,
                size);
    for (int rank = 0; rank < p->size; rank++)
      swap_with(&c, peer_at(p, rank), peer_at(p, rank), rank * part + done, size);
    TRY(carry_out(&c));
  }
  return NULL;
}

static int host_at(const crossing *c, int rank) {
  return c->p->run->executable->seats[peer_at(c->p, rank)] / c->devices_each;
}

static void find_hosts(crossing *c) {
  for (int rank = 0; rank < c->p->size; rank++) c->room.leaders[host_at(c, rank)] = -1;
  for (int rank = 0; rank < c->p->size; rank++) {
    int host = host_at(c, rank);
    c->num_local += host == c->own_host;
    if (c->room.leaders[host] >= 0) continue;
    c->room.leaders[host] = peer_at(c->p, rank);
    c->room.hosts[c->num_hosts++] = host;
  }
}

/* How many bytes a piece has from `done` on, up to `most`. */
static int64_t rest_of_piece(const crossing *c, int rank, int64_t done, int64_t most) {
  return clamp64(min64(c->piece, c->total - rank * c->piece) - done, 0, most);
}

/* Adds this host's inputs, from `offset` on, to the sources. */
static int add_local_sources(const crossing *c, int count, int64_t offset) {
  for (int rank = 0; rank < c->p->size; rank++)
    if (host_at(c, rank) == c->own_host)
      c->room.sources[count++] = input_of(c->p, peer_at(c->p, rank)) + offset;
  return count;
}

static void reduce_sources(const crossing *c, int count, char *to, int64_t size) {
  const Mexe__Collective *collective = c->p->collective;
  const cpu_reducer *reducer = cpu_reducer_for((dtype)collective->type);
  int64_t width = dtype_bytes((dtype)collective->type);
  for (int64_t done = 0; done < size; done += CPU_REDUCE_BLOCK * width) {
    int elements = (int)min64(CPU_REDUCE_BLOCK, (size - done) / width);
    cpu_totals totals;
    reducer->start(&totals, c->room.sources[0] + done, elements);
    for (int i = 1; i < count; i++)
      reducer->combine[collective->reduction](&totals, c->room.sources[i] + done, elements);
    reducer->finish(&totals, to + done, elements);
  }
}

/* Sends this host's total of each piece that is another's, and receives the others' totals of its
 * own into slots. Those come first in the staging area, by rank and then by host. */
static meshc_error *swap_totals(crossing *c, int64_t done, int64_t slot_size) {
  char *incoming = c->room.bytes;
  char *outgoing = incoming + (int64_t)c->num_local * (c->num_hosts - 1) * slot_size;
  for (int rank = 0; rank < c->p->size; rank++) {
    int64_t size = rest_of_piece(c, rank, done, slot_size);
    if (host_at(c, rank) == c->own_host) {
      for (int i = 0; i < c->num_hosts; i++) {
        if (c->room.hosts[i] == c->own_host) continue;
        add_transfer(c, false, c->room.leaders[c->room.hosts[i]], incoming, size);
        incoming += slot_size;
      }
    } else if (size) {
      int count = add_local_sources(c, 0, rank * c->piece + done);
      if (count > 1) reduce_sources(c, count, outgoing, size);
      add_transfer(c, true, c->room.leaders[host_at(c, rank)],
                   count > 1 ? outgoing : (char *)c->room.sources[0], size);
      outgoing += slot_size;
    }
  }
  return carry_out(c);
}

static void total_own_pieces(const crossing *c, int64_t done, int64_t slot_size) {
  const participant *p = c->p;
  bool scatters = p->collective->kind == MEXE__COLLECTIVE__KIND__REDUCE_SCATTER;
  const char *incoming = c->room.bytes;
  for (int rank = 0; rank < p->size; rank++) {
    int64_t offset = rank * c->piece + done, size = rest_of_piece(c, rank, done, slot_size);
    if (host_at(c, rank) != c->own_host || !size) continue;
    int count = 0;
    for (int i = 0; i < c->num_hosts; i++) {
      if (c->room.hosts[i] == c->own_host) {
        count = add_local_sources(c, count, offset);
      } else {
        c->room.sources[count++] = incoming;
        incoming += slot_size;
      }
    }
    char *to = scatters ? output_of(p, peer_at(p, rank)) + done : output_of(p, p->device) + offset;
    reduce_sources(c, count, to, size);
  }
}

/* Hosts may hold unequal shares of a group, yet must agree on the size of a slot. */
static meshc_error *reduce_pieces(crossing *c) {
  int64_t most_local = min64(c->devices_each, c->p->size - c->num_hosts + 1);
  int64_t num_slots = most_local * (c->num_hosts - 1) + c->p->size;
  int64_t slot_size = STAGING_BYTES / num_slots / CACHE_LINE * CACHE_LINE;
  slot_size = max64(slot_size, SMALLEST_SLOT);
  for (int64_t done = 0; done < c->piece; done += slot_size) {
    TRY(swap_totals(c, done, slot_size));
    total_own_pieces(c, done, slot_size);
  }
  return NULL;
}

/* The leader's output has this host's pieces already. */
static meshc_error *gather_pieces(crossing *c) {
  const participant *p = c->p;
  char *output = output_of(p, p->device);
  for (int64_t done = 0; done < c->piece; done += TRANSFER_MAX_BYTES) {
    for (int rank = 0; rank < p->size; rank++) {
      int64_t size = rest_of_piece(c, rank, done, TRANSFER_MAX_BYTES);
      bool is_own = host_at(c, rank) == c->own_host;
      char *data = size ? output + rank * c->piece + done : NULL;
      if (!is_own) add_transfer(c, false, c->room.leaders[host_at(c, rank)], data, size);
      for (int i = 0; is_own && i < c->num_hosts; i++)
        if (c->room.hosts[i] != c->own_host)
          add_transfer(c, true, c->room.leaders[c->room.hosts[i]], data, size);
    }
    TRY(carry_out(c));
  }
  for (int rank = 0; rank < p->size; rank++)
    if (host_at(c, rank) == c->own_host && rank != p->rank)
      cpu_copy(p->run, output_of(p, peer_at(p, rank)), output, c->total);
  return NULL;
}

meshc_error *cpu_combine_across_hosts(const participant *p) {
  const Mexe__Collective *collective = p->collective;
  crossing c = begin_crossing(p);
  find_hosts(&c);
  int64_t width = dtype_bytes((dtype)collective->type);
  c.total = max64((int64_t)collective->input->bytes, (int64_t)collective->output->bytes);
  c.piece = round_up(ceil_div(c.total, p->size), width);
  if (collective->kind != MEXE__COLLECTIVE__KIND__ALL_GATHER) {
    TRY(reduce_pieces(&c));
    return collective->kind == MEXE__COLLECTIVE__KIND__ALL_REDUCE ? gather_pieces(&c) : NULL;
  }
  for (int rank = 0; rank < p->size; rank++)
    if (host_at(&c, rank) == c.own_host)
      cpu_copy(p->run, output_of(p, p->device) + rank * c.piece, input_of(p, peer_at(p, rank)),
               c.piece);
  return gather_pieces(&c);
}
