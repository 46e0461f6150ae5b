/* Events. One that is recorded during a capture stands for a point in the graph, and is of no use
 * outside that capture. Times are those at which the simulator happened to run the work. */
#include <stdlib.h>

#include "tests/gpusim/streams.h"

/* One recording of an event. Waits keep it, since the event may be recorded again meanwhile. */
typedef struct {
  sim_shared shared;
  bool has_happened;
  double seconds;
} mark;

/* Once recorded, it has either a mark or a point. */
struct cuda_event {
  sim_device *device;
  bool is_timed;
  mark *mark;
  capture_point point;
};

static void forget_recording(CUevent event) {
  sim_release((sim_shared *)event->mark);
  *event = (struct cuda_event){event->device, event->is_timed};
}

CUresult cuEventCreate(CUevent *event, unsigned flags) {
  SIM_LOCKED;
  SIM_REQUIRE(sim_current_device() && !(flags & ~CU_EVENT_DISABLE_TIMING),
              CUDA_ERROR_INVALID_VALUE);
  *event = sim_new(sizeof **event);
  **event = (struct cuda_event){sim_current_device(), .is_timed = !flags};
  return CUDA_SUCCESS;
}

CUresult cuEventDestroy(CUevent event) {
  SIM_LOCKED;
  SIM_REQUIRE(event, CUDA_ERROR_INVALID_VALUE);
  forget_recording(event);
  free(event);
  return CUDA_SUCCESS;
}

static CUresult enqueue(CUstream stream, sim_progress (*advance)(sim_work *), mark *subject) {
  sim_work *work = sim_new(sizeof *work);
  *work = (sim_work){advance, sim_retain(&subject->shared)};
  return sim_enqueue(stream, work) ? CUDA_SUCCESS : CUDA_ERROR_INVALID_VALUE;
}

static void free_mark(sim_shared *shared) { free(shared); }

static sim_progress reach_mark(sim_work *work) {
  mark *reached = (mark *)work->subject;
  reached->has_happened = true;
  reached->seconds = sim_seconds();
  return SIM_DONE;
}

CUresult cuEventRecord(CUevent event, CUstream stream) {
  SIM_LOCKED;
  stream = sim_stream_or_default(stream);
  SIM_REQUIRE(stream_is_current(stream) && event->device == stream->device,
              CUDA_ERROR_INVALID_VALUE);
  forget_recording(event);
  if (stream->capture) {
    event->point = graph_point_of(stream);
    return CUDA_SUCCESS;
  }
  event->mark = sim_new(sizeof *event->mark);
  event->mark->shared = (sim_shared){1, free_mark};
  return enqueue(stream, reach_mark, event->mark);
}

static sim_progress pass_mark(sim_work *work) {
  return ((mark *)work->subject)->has_happened ? SIM_DONE : SIM_BLOCKED;
}

/* A GPU ignores a wait for an event that was never recorded; here it is taken for a mistake. */
CUresult cuStreamWaitEvent(CUstream stream, CUevent event, unsigned flags) {
  SIM_LOCKED;
  stream = sim_stream_or_default(stream);
  SIM_REQUIRE(stream_is_current(stream) && !flags, CUDA_ERROR_INVALID_VALUE);
  if (event->point.capture_id)
    return graph_wait_for(stream, event->point) ? CUDA_SUCCESS : CUDA_ERROR_INVALID_VALUE;
  SIM_REQUIRE(event->mark && !stream->capture, CUDA_ERROR_INVALID_VALUE);
  return enqueue(stream, pass_mark, event->mark);
}

CUresult cuEventQuery(CUevent event) {
  SIM_LOCKED;
  SIM_REQUIRE(event->mark && !sim_thread_captures(), CUDA_ERROR_INVALID_VALUE);
  while (!event->mark->has_happened && sim_step()) continue;
  if (sim_has_failed()) return CUDA_ERROR_LAUNCH_FAILED;
  return event->mark->has_happened ? CUDA_SUCCESS : CUDA_ERROR_NOT_READY;
}

CUresult cuEventElapsedTime(float *milliseconds, CUevent start, CUevent end) {
  SIM_LOCKED;
  SIM_REQUIRE(start->is_timed && end->is_timed && start->device == end->device,
              CUDA_ERROR_INVALID_VALUE);
  SIM_REQUIRE(start->mark && end->mark, CUDA_ERROR_INVALID_VALUE);
  if (!start->mark->has_happened || !end->mark->has_happened) return CUDA_ERROR_NOT_READY;
  *milliseconds = (float)((end->mark->seconds - start->mark->seconds) * 1e3);
  return CUDA_SUCCESS;
}
