/* Copies between buffers, which take their turn among the launches. */
#include <stdlib.h>

#include "base/integers.h"
#include "runtime/event.h"

enum { WINDOW_BYTES = 1 << 20 };

static meshc_error *copy_through_host(const meshc_buffer *from, const meshc_buffer *to) {
  meshc_client *client = from->client;
  int64_t total = (int64_t)from->size;
  char *window = malloc(min64(total, WINDOW_BYTES) + 1);
  meshc_error *error = window ? NULL : error_out_of_memory();
  for (int64_t first = 0; !error && first < total; first += WINDOW_BYTES) {
    size_t size = min64(total - first, WINDOW_BYTES);
    error = client->backend->read(client, from->device, window, from->address + first, size);
    if (!error)
      error = client->backend->write(client, to->device, to->address + first, window, size);
  }
  free(window);
  if (error) client_note_fault(client, error);
  return error;
}

static void work(job *j) {
  meshc_event *event = (meshc_event *)j;
  meshc_buffer *from = event->slots[0], *to = event->slots[1];
  event->error = buffer_check_filled(from, "the buffer that is copied");
  if (!event->error) event->error = copy_through_host(from, to);
  to->is_spoilt = event->error != NULL;
  meshc_buffer_destroy(from);
  meshc_buffer_destroy(to);
}

meshc_error *meshc_buffer_copy(meshc_buffer *from, meshc_buffer *to, meshc_event **done) {
  if (done) *done = NULL;
  if (from->client != to->client || from->size != to->size)
    return error_new(MESHC_INVALID_OPTION, "a copy needs two buffers of one client and one size");
  meshc_event *event = malloc(sizeof *event + 2 * sizeof *event->slots);
  if (!event) return error_out_of_memory();
  *event = (meshc_event){{work, event_call_back}, from->client, .holders = done ? 2 : 1};
  if (done) *done = event;
  event->slots[0] = from;
  event->slots[1] = to;
  from->holders++;
  to->holders++;
  queue *q = &from->client->queue;
  pthread_mutex_lock(&q->lock);
  queue_issue(q, &event->job);
  from->last_use = to->last_use = to->last_write = event->job.ticket;
  queue_leave(q, &event->job);
  return NULL;
}
