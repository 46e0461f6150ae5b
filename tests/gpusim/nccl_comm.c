/* The stand-in for NCCL, part one: making communicators. As in NCCL, that blocks until every rank
 * has joined. */
#include <string.h>
#include <time.h>

#include "tests/gpusim/nccl_comm.h"

enum { JOIN_SECONDS = 60, SPLIT_ID_SHIFT = 32 };

static pthread_cond_t rank_joined = PTHREAD_COND_INITIALIZER;
static nccl_clique *cliques;
static uint64_t last_id;

const char *ncclGetErrorString(ncclResult_t result) {
  return result == ncclUnhandledCudaError ? "out of memory" : "refused by gpusim";
}

ncclResult_t ncclGetUniqueId(ncclUniqueId *id) {
  SIM_LOCKED;
  *id = (ncclUniqueId){0};
  last_id++;
  memcpy(id->bytes, &last_id, sizeof last_id);
  return ncclSuccess;
}

static nccl_clique *clique_named(uint64_t id, int size) {
  for (nccl_clique *known = cliques; known; known = known->next)
    if (known->id == id) return known;
  nccl_clique *clique = sim_new(sizeof *clique);
  *clique = (nccl_clique){id, size, .next = cliques};
  return cliques = clique;
}

static ncclResult_t join(pthread_mutex_t *lock, uint64_t id, int size, struct nccl_comm member,
                         ncclComm_t *comm) {
  SIM_REQUIRE(id && member.rank >= 0 && member.rank < size && size <= SIM_MAX_DEVICES,
              ncclInvalidUsage);
  nccl_clique *clique = member.clique = clique_named(id, size);
  member.device = sim_current_device();
  SIM_REQUIRE(member.device && clique->size == size && !clique->ranks[member.rank],
              ncclInvalidUsage);
  for (int r = 0; r < size; r++)
    SIM_REQUIRE(!clique->ranks[r] || clique->ranks[r]->device != member.device, ncclInvalidUsage);
  *comm = clique->ranks[member.rank] = memcpy(sim_new(sizeof member), &member, sizeof member);
  clique->joined++;
  pthread_cond_broadcast(&rank_joined);
  struct timespec deadline = {time(NULL) + JOIN_SECONDS};
  while (clique->joined < size && !pthread_cond_timedwait(&rank_joined, lock, &deadline)) continue;
  SIM_REQUIRE(clique->joined == size, ncclInvalidUsage);
  return ncclSuccess;
}

ncclResult_t ncclCommInitRank(ncclComm_t *comm, int size, ncclUniqueId id, int rank) {
  SIM_LOCKED;
  uint64_t number;
  memcpy(&number, id.bytes, sizeof number);
  return join(sim_mutex, number, size, (struct nccl_comm){.rank = rank}, comm);
}

/* All of the parent's ranks meet to learn each other's colours, then each colour meets again. Both
 * meetings take their names from the parent's. */
ncclResult_t ncclCommSplit(ncclComm_t parent, int color, int key, ncclComm_t *comm,
                           ncclConfig_t *config) {
  SIM_LOCKED;
  SIM_REQUIRE(!config && color >= 0 && color < SIM_MAX_DEVICES, ncclInvalidUsage);
  SIM_REQUIRE(parent->device == sim_current_device() && !parent->is_aborted, ncclInvalidUsage);
  SIM_REQUIRE(parent->clique->id >> SPLIT_ID_SHIFT == 0, ncclInvalidUsage);
  uint64_t id = parent->clique->id << SPLIT_ID_SHIFT | (uint64_t)parent->splits++ << 8;
  ncclComm_t meeting;
  struct nccl_comm member = {.rank = parent->rank, .color = color, .key = key};
  ncclResult_t result = join(sim_mutex, id, parent->clique->size, member, &meeting);
  if (result != ncclSuccess) return result;
  int size = 0, rank = 0;
  for (int r = 0; r < parent->clique->size; r++) {
    ncclComm_t other = meeting->clique->ranks[r];
    if (other->color != color) continue;
    size++;
    rank += other->key < key || (other->key == key && r < parent->rank);
  }
  return join(sim_mutex, id + 1 + color, size, (struct nccl_comm){.rank = rank}, comm);
}

ncclResult_t ncclCommGetAsyncError(ncclComm_t comm, ncclResult_t *error) {
  SIM_LOCKED;
  SIM_REQUIRE(!comm->is_aborted, ncclInvalidUsage);
  *error = sim_has_failed() ? ncclInvalidUsage : ncclSuccess;
  return ncclSuccess;
}

ncclResult_t ncclCommAbort(ncclComm_t comm) {
  SIM_LOCKED;
  SIM_REQUIRE(!comm->is_aborted, ncclInvalidUsage);
  sim_charge(comm->device, -comm->charged_bytes);
  comm->is_aborted = true;
  comm->num_posted = 0;
  return ncclSuccess;
}
