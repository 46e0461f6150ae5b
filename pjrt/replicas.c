/* PyTorch/XLA compiles a graph for as many replicas as there are devices, and then runs it for one
 * of them at a time. So such a program is loaded only when a run calls for a copy of it.
 *
 * Without collectives there is a copy for each device, and no other process takes part. With them,
 * all processes must run copies that they loaded together, in what is called a meeting here. Their
 * programs may differ, and so may the steps at which they turn to another: a copy is kept from each
 * of a program's latest meetings, so that one rank can log now and then without loading anew. */
#include <stdlib.h>

#include "pjrt/plugin.h"

enum { MEETINGS_KEPT = 4 }; /* On a GPU each has NCCL's communicators, which take memory. */

static int count_copies(const pjrt_loaded *replica) {
  return replica->spans_processes ? MEETINGS_KEPT : replica->num_own;
}

static void drop(pjrt_loaded **copy) {
  pjrt_loaded_destroy(&(pjrt_query){.object = *copy});
  *copy = NULL;
}

meshc_error *pjrt_replicas_open(pjrt_loaded *replica) {
  const pjrt_client *client = replica->client;
  replica->spans_processes = meshc_executable_num_devices(replica->program->description) > 1;
  if (replica->spans_processes && client->num_own_devices > 1)
    return error_new(MESHC_UNSUPPORTED,
                     "collectives between replicas need a process for each device, but this one "
                     "has %d devices: start it with torch_xla.launch or torchrun, or use SPMD mode",
                     client->num_own_devices);
  for (int id = 0; id < client->topology.num_devices; id++)
    if (client->topology.list[id]->client)
      replica->own[replica->num_own++] = client->topology.list[id];
  replica->copies = calloc(count_copies(replica), sizeof *replica->copies);
  return replica->copies ? NULL : error_out_of_memory();
}

void pjrt_replicas_close(pjrt_loaded *replica) {
  for (int i = 0; replica->copies && i < count_copies(replica); i++) drop(&replica->copies[i]);
  free((void *)replica->copies);
  replica->copies = NULL;
}

/* The copies are in the order of their meetings, the latest first. */
static pjrt_loaded *latest_up_to(const pjrt_loaded *replica, uint64_t meeting) {
  for (int i = 0; i < MEETINGS_KEPT && replica->copies[i]; i++)
    if (replica->copies[i]->meeting <= meeting) return replica->copies[i];
  return NULL;
}

/* Each process bids its latest meeting that the lowest bid allows, until that stops falling. */
static meshc_error *find_common_meeting(const pjrt_loaded *replica, pjrt_loaded **out) {
  for (uint64_t lowest = UINT64_MAX;;) {
    *out = latest_up_to(replica, lowest);
    uint64_t bid = *out ? (*out)->meeting : 0;
    TRY(meshc_client_find_least(replica->client->runtime, &bid));
    if (!bid) *out = NULL;
    if (!bid || bid == lowest) return NULL;
    lowest = bid;
  }
}

static meshc_error *meet(pjrt_loaded *replica, pjrt_loaded **out) {
  pjrt_loaded **copies = replica->copies;
  drop(&copies[MEETINGS_KEPT - 1]);
  TRY(pjrt_load(replica->client, replica->program, NULL, out));
  (*out)->meeting = ++replica->client->meetings;
  for (int i = MEETINGS_KEPT - 1; i > 0; i--) copies[i] = copies[i - 1];
  copies[0] = *out;
  return NULL;
}

meshc_error *pjrt_replicas_choose(pjrt_loaded *replica, pjrt_device *device, pjrt_loaded **out) {
  if (!device && replica->num_own == 1) device = replica->own[0];
  if (!device || device->client != replica->client)
    return error_new(MESHC_UNSUPPORTED,
                     "a replica's program runs on one of this process's devices at a time");
  if (replica->spans_processes) {
    TRY(find_common_meeting(replica, out));
    return *out ? NULL : meet(replica, out);
  }
  pjrt_loaded **copy = &replica->copies[device->number];
  if (!*copy) TRY(pjrt_load(replica->client, replica->program, device, copy));
  *out = *copy;
  return NULL;
}
