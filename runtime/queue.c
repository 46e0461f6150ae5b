/* Waking a thread costs more than a small step does, so both sides look for a moment first. */
#include "runtime/queue.h"

#include <math.h>
#include <sched.h>

#include "base/clock.h"

#define EAGER_SECONDS 50e-6

static bool is_reached_soon(const _Atomic uint64_t *counter, uint64_t ticket) {
  if (*counter >= ticket) return true;
  for (double end = clock_seconds() + EAGER_SECONDS; clock_seconds() < end; sched_yield())
    if (*counter >= ticket) return true;
  return false;
}

void queue_note_on_devices(queue *q, const job *j) {
  pthread_mutex_lock(&q->lock);
  q->on_devices = j->ticket;
  pthread_cond_broadcast(&q->has_progressed);
  pthread_mutex_unlock(&q->lock);
}

static void append(job_list *list, job *j) {
  j->next = NULL;
  *(list->first ? &list->last->next : &list->first) = j;
  list->last = j;
}

static job *take_first(job_list *list) {
  job *j = list->first;
  if (j) list->first = j->next;
  return j;
}

/* A job without an `after` may be gone as soon as it is complete. */
static void perform(queue *q, job *j) {
  j->work(j);
  if (j->after) append(&q->finished, j);
  pthread_mutex_lock(&q->lock);
  q->completed = q->on_devices = j->ticket;
  pthread_cond_broadcast(&q->has_progressed);
  if (q->waiting.first) pthread_cond_signal(&q->has_work);
  pthread_mutex_unlock(&q->lock);
}

static bool has_job_due(const queue *q) {
  return q->waiting.first && q->waiting.first->ticket == q->completed + 1;
}

/* An `after` that waits would hold up the very jobs that it waits for, so it does them itself. */
bool queue_wait(queue *q, const _Atomic uint64_t *counter, uint64_t ticket, double timeout) {
  if (is_reached_soon(counter, ticket)) return true;
  struct timespec deadline = clock_timespec(clock_seconds() + timeout);
  bool serves = pthread_equal(pthread_self(), q->thread);
  pthread_mutex_lock(&q->lock);
  while (*counter < ticket) {
    if (serves && has_job_due(q)) {
      job *j = take_first(&q->waiting);
      pthread_mutex_unlock(&q->lock);
      perform(q, j);
      pthread_mutex_lock(&q->lock);
    } else if (pthread_cond_timedwait(&q->has_progressed, &q->lock, &deadline)) {
      break;
    }
  }
  pthread_mutex_unlock(&q->lock);
  return *counter >= ticket;
}

/* NULL once the queue is empty and closing. */
static job *next_job(queue *q) {
  is_reached_soon(&q->issued, q->completed + 1);
  pthread_mutex_lock(&q->lock);
  while (q->waiting.first ? !has_job_due(q) : !q->is_closing)
    pthread_cond_wait(&q->has_work, &q->lock);
  job *j = take_first(&q->waiting);
  pthread_mutex_unlock(&q->lock);
  return j;
}

static void *serve(void *argument) {
  queue *q = argument;
  for (job *j; (j = next_job(q));) {
    perform(q, j);
    while ((j = take_first(&q->finished))) j->after(j);
  }
  return NULL;
}

void queue_issue(queue *q, job *j) { j->ticket = ++q->issued; }

void queue_leave(queue *q, job *j) {
  append(&q->waiting, j);
  pthread_cond_signal(&q->has_work);
  pthread_mutex_unlock(&q->lock);
}

/* It needs no deadline of its own, since the waits of each job ahead have theirs. */
void queue_see_through(queue *q, job *j) {
  uint64_t ticket = j->ticket;
  if (ticket == q->completed + 1) {
    pthread_mutex_unlock(&q->lock);
    perform(q, j);
  } else {
    queue_leave(q, j);
    queue_wait(q, &q->completed, ticket, INFINITY);
  }
}

meshc_error *queue_open(queue *q) {
  *q = (queue){.lock = PTHREAD_MUTEX_INITIALIZER, .has_work = PTHREAD_COND_INITIALIZER};
  pthread_condattr_t attributes;
  pthread_condattr_init(&attributes);
  pthread_condattr_setclock(&attributes, CLOCK_MONOTONIC);
  pthread_cond_init(&q->has_progressed, &attributes);
  pthread_condattr_destroy(&attributes);
  TRY(error_from_thread_status(pthread_create(&q->thread, NULL, serve, q)));
  q->has_thread = true;
  return NULL;
}

void queue_close(queue *q) {
  pthread_mutex_lock(&q->lock);
  q->is_closing = true;
  pthread_cond_signal(&q->has_work);
  pthread_mutex_unlock(&q->lock);
  if (q->has_thread) pthread_join(q->thread, NULL);
}
