/* An event is a job that nobody waits for on the spot: a launch or a copy. */
#pragma once

#include "runtime/executable.h"

struct meshc_event {
  job job;
  meshc_client *client;
  device_run run;
  atomic_int devices_to_queue;
  meshc_error *error;
  atomic_int holders; /* The queue and the caller. */

  /* Set under the queue's lock, and only before the job is complete. */
  meshc_event_fn *callback;
  void *callback_context;

  void *slots[]; /* A launch's arguments, results and streams, or a copy's two buffers. */
};

/* An event's `after`. It lets go of the queue's hold. */
void event_call_back(job *j);
