/* The figures that both forms of the report derive. */
#include "compiler/report/report.h"

#include <stdlib.h>

#include "base/integers.h"

int64_t report_peak_bytes(const Mexe__Report *report) {
  return (int64_t)(report->argument_bytes + report->output_bytes - report->alias_bytes +
                   report->temp_bytes);
}

typedef struct {
  int64_t time; /* Births at even times, deaths at the odd ones after them. */
  uint64_t bytes;
} event;

static int compare_events(const void *a, const void *b) {
  return compare64(((const event *)a)->time, ((const event *)b)->time);
}

report_fullest report_find_fullest(arena *scratch, const Mexe__Report *report) {
  event *events = ARENA_ARRAY(scratch, event, 2 * report->n_buffers);
  size_t count = 0;
  for (size_t i = 0; i < report->n_buffers; i++) {
    const Mexe__Report__Buffer *buffer = report->buffers[i];
    if (buffer->space != MEXE__REPORT__SPACE__TEMP) continue;
    events[count++] = (event){2 * (int64_t)buffer->first_step, buffer->bytes};
    events[count++] = (event){2 * (int64_t)buffer->last_step + 1, -buffer->bytes};
  }
  qsort(events, count, sizeof *events, compare_events);
  report_fullest fullest = {0};
  uint64_t live = 0;
  for (size_t i = 0; i < count; i++) {
    live += events[i].bytes;
    if ((int64_t)live > fullest.live_bytes)
      fullest = (report_fullest){events[i].time / 2, (int64_t)live};
  }
  return fullest;
}

const char *report_space_name(Mexe__Report__Space space) {
  switch (space) {
    case MEXE__REPORT__SPACE__ARGUMENT: return "argument";
    case MEXE__REPORT__SPACE__OUTPUT: return "output";
    case MEXE__REPORT__SPACE__CONSTANT: return "constant";
    default: return "temp";
  }
}
