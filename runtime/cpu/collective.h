/* One device's part in a collective: what the local and the cross-host halves share. */
#pragma once

#include "runtime/cpu/cpu.h"

typedef struct {
  const device_run *run;
  const Mexe__Collective *collective;
  const permutation_table *permutation; /* Or else a group. */
  shard_axes group;
  int device; /* In the mesh, as are all its peers. */
  int size, rank;
} participant;

static inline int peer_at(const participant *p, int rank) {
  return shard_peer(p->group, p->device, rank);
}

static inline int local_number(const participant *p, int device) {
  return executable_device_at(p->run->executable, device);
}

static inline char *input_of(const participant *p, int device) {
  return run_address_on(p->run, local_number(p, device), p->collective->input);
}

static inline char *output_of(const participant *p, int device) {
  return run_address_on(p->run, local_number(p, device), p->collective->output);
}

/* Each does what has to cross between hosts, once the group has met on this one. The first is for
 * one device of each host to call, and fills the outputs of all the group's devices there. The
 * second fills those parts of the caller's own output that come from other hosts. */
meshc_error *cpu_combine_across_hosts(const participant *p);
meshc_error *cpu_exchange_across_hosts(const participant *p);
