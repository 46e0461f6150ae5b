/* A client's jobs (loads, runs and saves) take effect one at a time, in order. Whoever finds the
 * queue empty and will wait anyway does the job on the spot; the rest go to the queue's thread. */
#pragma once

#include <pthread.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stdint.h>

#include "base/error.h"

typedef struct job job;
struct job {
  void (*work)(job *self);
  void (*after)(job *self); /* Once it counts as complete. NULL if its owner waits for it. */
  uint64_t ticket;          /* From 1. */
  job *next;
};

typedef struct {
  job *first, *last;
} job_list;

typedef struct {
  pthread_mutex_t lock; /* Also guards what the client, its buffers and its events say it does. */
  pthread_cond_t has_progressed, has_work;
  /* The latest tickets to be given out, to have all their work on the devices, and to be done. */
  _Atomic uint64_t issued, on_devices, completed;
  job_list waiting;
  job_list finished; /* Those whose `after` is yet to come, one at a time. The thread's own. */
  pthread_t thread;
  bool has_thread, is_closing;
} queue;

/* Close it even if this fails. Closing waits for all jobs. */
meshc_error *queue_open(queue *q);
void queue_close(queue *q);

/* Give a job its ticket with the lock held, and then call one of the next two, which release it. */
void queue_issue(queue *q, job *j);
void queue_leave(queue *q, job *j);
void queue_see_through(queue *q, job *j);

void queue_note_on_devices(queue *q, const job *j);

/* Waits for `on_devices` or `completed` to reach `ticket`. Gives up, returning false, when
 * `timeout` seconds have passed. */
bool queue_wait(queue *q, const _Atomic uint64_t *counter, uint64_t ticket, double timeout);
