/* How bytes get from one host to another: over MPI, or over TCP. */
#pragma once

#include <stdbool.h>

#include "base/error.h"
#include "meshc/runtime.h"

enum { TRANSFER_MAX_BYTES = 64 << 20 };

/* A send meets the peer's receive with the same tag, in the order in which each side started them.
 * Their sizes are equal. */
typedef struct host_transfer {
  int peer, tag;
  bool sends;
  void *data;
  size_t size;

  /* The transport's. */
  bool is_done;
  void *request;
  struct host_transfer *next;
} host_transfer;

/* The start of an implementation's own struct. Its calls come one at a time, and only `close` may
 * wait. After an error only other peers are tried, and once a transfer is given up, none. */
typedef struct transport transport;
struct transport {
  int rank, count;
  meshc_error *(*start)(transport *self, host_transfer *transfer);
  meshc_error *(*advance)(transport *self, host_transfer *transfer);
  /* `all_have_left` says that the others are closing too, and that every send is done. */
  void (*close)(transport *self, bool all_have_left, double timeout);
};

/* Both leave `*out` NULL if this host is alone. */
meshc_error *transport_open_mpi(double timeout, transport **out);
meshc_error *transport_open_tcp(const meshc_hosts_config *config, transport **out);
