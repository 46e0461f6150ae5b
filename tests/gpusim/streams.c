/* Streams and events. Nothing runs until the host asks about a stream. Then one stream is favoured
 * for a while, and runs as far ahead of the others as its events allow; so if an event wait is
 * missing, a reader comes before its writer and the answer is wrong. */
#include <stdlib.h>

#include "tests/gpusim/sim.h"

enum { MEAN_WORKS_PER_TURN = 24 };

/* Never freed, since waits on other streams may still refer to one. */
struct cuda_stream {
  sim_device *device; /* NULL once destroyed. */
  sim_work *head, *tail;
  uint64_t enqueued, completed;
  struct cuda_stream *older, *newer;
};

/* The point that a stream has to reach. */
struct cuda_event {
  sim_device *device;
  CUstream stream;
  uint64_t position;
};

typedef struct {
  sim_work work;
  struct cuda_event event;
} event_wait;

static CUstream oldest, newest;
static bool newest_first;

static bool is_current(const struct cuda_stream *stream) {
  return stream && stream->device && stream->device == sim_current_device();
}

bool sim_enqueue(CUstream stream, sim_work *work) {
  if (!is_current(stream)) {
    free(work);
    return sim_fail("work needs a stream of the current context, and not the default stream");
  }
  work->device = stream->device;
  *(stream->head ? &stream->tail->next : &stream->head) = work;
  stream->tail = work;
  stream->enqueued++;
  return true;
}

static void retire_head(CUstream stream) {
  sim_work *work = stream->head;
  stream->head = work->next;
  stream->completed++;
  free(work);
}

static bool run_one_work(void) {
  if (sim_random() % MEAN_WORKS_PER_TURN == 0) newest_first = !newest_first;
  for (CUstream s = newest_first ? newest : oldest; s; s = newest_first ? s->older : s->newer) {
    if (s->head && s->head->try_run(s->head)) {
      retire_head(s);
      return true;
    }
  }
  return false;
}

CUresult sim_drain(CUstream stream) {
  while (stream->head && !sim_has_failed() && run_one_work()) continue;
  if (sim_has_failed()) return CUDA_ERROR_LAUNCH_FAILED;
  return stream->head ? CUDA_ERROR_NOT_READY : CUDA_SUCCESS;
}

CUresult cuStreamQuery(CUstream stream) {
  SIM_LOCKED;
  SIM_REQUIRE(is_current(stream), CUDA_ERROR_INVALID_VALUE);
  return sim_drain(stream);
}

CUresult cuStreamCreate(CUstream *stream, unsigned flags) {
  SIM_LOCKED;
  SIM_REQUIRE(sim_current_device() && flags == CU_STREAM_NON_BLOCKING, CUDA_ERROR_INVALID_VALUE);
  *stream = sim_new(sizeof **stream);
  **stream = (struct cuda_stream){sim_current_device(), .older = newest};
  *(newest ? &newest->newer : &oldest) = *stream;
  newest = *stream;
  return CUDA_SUCCESS;
}

CUresult cuStreamDestroy(CUstream stream) {
  SIM_LOCKED;
  SIM_REQUIRE(is_current(stream), CUDA_ERROR_INVALID_VALUE);
  while (stream->head) retire_head(stream);
  stream->device = NULL;
  return CUDA_SUCCESS;
}

CUresult cuEventCreate(CUevent *event, unsigned flags) {
  SIM_REQUIRE(sim_current_device() && flags == CU_EVENT_DISABLE_TIMING, CUDA_ERROR_INVALID_VALUE);
  *event = sim_new(sizeof **event);
  (*event)->device = sim_current_device();
  return CUDA_SUCCESS;
}

CUresult cuEventDestroy(CUevent event) {
  SIM_REQUIRE(event, CUDA_ERROR_INVALID_VALUE);
  free(event);
  return CUDA_SUCCESS;
}

CUresult cuEventRecord(CUevent event, CUstream stream) {
  SIM_LOCKED;
  SIM_REQUIRE(is_current(stream) && event->device == stream->device, CUDA_ERROR_INVALID_VALUE);
  event->stream = stream;
  event->position = stream->enqueued;
  return CUDA_SUCCESS;
}

static bool event_has_happened(sim_work *work) {
  const struct cuda_event *event = &((event_wait *)work)->event;
  return event->stream->completed >= event->position;
}

/* A GPU ignores a wait for an event that was never recorded; here it is taken for a mistake. */
CUresult cuStreamWaitEvent(CUstream stream, CUevent event, unsigned flags) {
  SIM_LOCKED;
  SIM_REQUIRE(event->stream && !flags, CUDA_ERROR_INVALID_VALUE);
  event_wait *wait = sim_new(sizeof *wait);
  *wait = (event_wait){{event_has_happened}, *event};
  return sim_enqueue(stream, &wait->work) ? CUDA_SUCCESS : CUDA_ERROR_INVALID_VALUE;
}
