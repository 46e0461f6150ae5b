/* Clients and buffers, as the rest of the runtime sees them. */
#pragma once

#include <pthread.h>
#include <stdatomic.h>

#include "runtime/backend.h"
#include "runtime/workers.h"

enum { CLIENT_MAX_DEVICES = 1 << 16 };

struct meshc_buffer {
  meshc_client *client;
  int device;
  size_t size;
  char *address;       /* NULL if the size is 0. */
  uint64_t written_by; /* The number of the last run to write it. */
};

typedef struct {
  meshc_buffer *arena;         /* As large as any executable loaded so far has needed. */
  _Atomic uint64_t held_bytes; /* By all the client's buffers, the arena included. */
} client_device;

struct meshc_client {
  meshc_client_config config; /* With the defaults filled in. */
  const backend *backend;
  void *state; /* The backend's. */
  workers *workers;
  pthread_mutex_t turn; /* Held to load, run or unload. It guards the workers and the arenas. */
  uint64_t num_runs;
  bool has_failed; /* A run went wrong, and left the devices in an unknown state. */
  client_device devices[];
};

const backend *client_backend_for(int platform); /* NULL if there is no such platform. */

/* Makes a device's arena at least this large. The caller holds the turn. */
meshc_error *client_grow_arena(meshc_client *client, int device, size_t size);
