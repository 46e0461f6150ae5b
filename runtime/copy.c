/* Copies between buffers, which take their turn among the launches. */
#include <stdlib.h>

#include "base/integers.h"
#include "runtime/event.h"

enum { WINDOW_BYTES = 1 << 20 };

static meshc_error *copy_bytes(const meshc_buffer *from, const meshc_buffer *to) {
  if (from->memory == MESHC_MEMORY_PINNED_HOST)
    return buffer_write_now(to, 0, from->address, to->size);
  if (to->memory == MESHC_MEMORY_PINNED_HOST)
    return buffer_read_now(from, 0, to->address, to->size);
  int64_t total = (int64_t)from->size;
  char *window = malloc(min64(total, WINDOW_BYTES) + 1);
  meshc_error *error = window ? NULL : error_out_of_memory();
  for (int64_t first = 0; !error && first < total; first += WINDOW_BYTES) {
    size_t size = min64(total - first, WINDOW_BYTES);
    error = buffer_read_now(from, first, window, size);
    if (!error) error = buffer_write_now(to, first, window, size);
  }
  free(window);
  return error;
}

static void work(job *j) {
  meshc_event *event = (meshc_event *)j;
  meshc_buffer *from = event->slots[0], *to = event->slots[1];
  event->error = buffer_check_filled(from, "the buffer that is copied");
  if (!event->error && (event->error = copy_bytes(from, to)))
    client_note_fault(from->client, event->error);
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
