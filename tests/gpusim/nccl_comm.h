/* What the two halves of the NCCL stand-in share: communicators, and the calls queued on them. */
#pragma once

#include "tests/gpusim/sim.h"

typedef struct nccl_call nccl_call;
typedef struct nccl_clique nccl_clique;

/* One rank's end of a clique. Neither is ever freed, as peers' queued calls may refer to them. */
struct nccl_comm {
  nccl_clique *clique;
  sim_device *device;
  int rank, color, key;
  int splits; /* How many times it has been a parent. */
  bool is_aborted;
  int64_t charged_bytes;
  bool connected[SIM_MAX_DEVICES + 1]; /* To each peer; the last is for collectives. */
  nccl_call *posted;                   /* The calls at the head of its stream. */
  int num_posted;
};

struct nccl_clique {
  uint64_t id;
  int size, joined;
  ncclComm_t ranks[SIM_MAX_DEVICES];
  nccl_clique *next;
};
