/* Finds the dimensions whose uneven split fills the peak with padding, and batches that are too
 * small to be split as annotated. */
#include <inttypes.h>

#include "base/integers.h"
#include "compiler/explain/findings.h"
#include "compiler/report/report.h"

typedef struct {
  int64_t size, ways;
  hlo_digit_set digits;
} uneven_split;

typedef struct {
  uneven_split split;
  const global_view *largest;
  uint64_t largest_bytes, bytes;
  bool is_batch; /* It is the first dimension of an input or of an activation. */
} padded_group;

/* The dimension with the largest share of padding. */
static int worst_dimension(const explainer *e, const global_view *view, uneven_split *out) {
  int worst = 0;
  double least_filled = 2;
  for (int d = 0; d < view->shape->rank; d++) {
    int64_t size = view->shape->dims[d], ways = hlo_digits_size(e->mesh, &view->sharding->dims[d]);
    double filled = (double)size / (double)round_up(size, ways);
    if (filled >= least_filled) continue;
    least_filled = filled, worst = d;
    out->size = size, out->ways = ways, out->digits = hlo_digits_set(&view->sharding->dims[d]);
  }
  return worst;
}

static void add_group(explainer *e, const padded_group *group) {
  uneven_split split = group->split;
  const global_value *value = group->largest->value;
  const char *axes = explain_axes(e->scratch, e->mesh, split.digits);
  const char *example = value == value->argument
                            ? hlo_argument_name(value->instr)
                            : hlo_shape_string(e->scratch, group->largest->shape);
  if (group->is_batch && split.size < split.ways)
    findings_add(
        e,
        (finding){"small_batch", group->bytes, value->instr->origin, FINDINGS_SMALL_BATCH_ADVICE},
        "A batch of %" PRId64 " is split over the %" PRId64
        " devices along %s, as in %s, so %" PRId64 " of them work on padding alone.",
        split.size, split.ways, axes, example, split.ways - split.size);
  else
    findings_add(e,
                 (finding){"padding", group->bytes, value->instr->origin,
                           "Split another dimension, or choose sizes that divide evenly."},
                 "A dimension of %" PRId64 " is split %" PRId64
                 " ways along %s, as in %s, so it is padded to %" PRId64 ".",
                 split.size, split.ways, axes, example, round_up(split.size, split.ways));
}

/* Propagation drops an annotation's split of a batch of 1, and copies are then the waste. */
static void find_dropped_split(explainer *e) {
  VEC_FOR_EACH(each, &e->graph->values) {
    const global_value *value = *each;
    if (!value_is_annotated(value) || !value->shape->rank || value->argument) continue;
    const hlo_digits *wanted = &value->instr->origin->annotation->dims[0];
    int64_t ways = hlo_digits_size(e->mesh, wanted);
    if (value->shape->dims[0] >= ways || value->sharding->dims[0].count) continue;
    uint64_t bytes = 0;
    for (int i = 0; i < e->plan->buffers.count; i++) {
      const Mexe__Report__Buffer *buffer = e->report->buffers[i];
      const global_view *view = &e->views[i];
      if (view->shape && !view->value->role && report_is_alive(buffer, e->report->peak_step) &&
          !(hlo_sharding_digits(view->sharding) & hlo_digits_set(wanted)))
        bytes += buffer->bytes - buffer->bytes / ways;
    }
    if (findings_matter(e, bytes))
      findings_add(
          e, (finding){"small_batch", bytes, value->instr->origin, FINDINGS_SMALL_BATCH_ADVICE},
          "A batch of %" PRId64 " cannot be split over the %" PRId64
          " devices along %s, as %s asks, so they hold copies.",
          value->shape->dims[0], ways, explain_axes(e->scratch, e->mesh, hlo_digits_set(wanted)),
          findings_annotation(e, value));
    return;
  }
}

void find_padding(explainer *e) {
  find_dropped_split(e);
  VEC(padded_group *) groups = {0};
  map known = {0};
  for (int i = 0; i < e->plan->buffers.count; i++) {
    const Mexe__Report__Buffer *buffer = e->report->buffers[i];
    const global_view *view = &e->views[i];
    if (!buffer->padding_bytes) continue;
    uneven_split split = {0};
    int dimension = worst_dimension(e, view, &split);
    void **slot =
        map_slot(e->scratch, &known, (int64_t[]){split.size, split.digits}, 2 * sizeof(int64_t));
    if (!*slot) {
      *slot = ARENA_COPY(e->scratch, padded_group, (&(padded_group){split, view}), 1);
      VEC_PUSH(e->scratch, &groups, *slot);
    }
    padded_group *group = *slot;
    group->is_batch |=
        dimension == 0 && (view->value->role == ROLE_INPUT || view->value->role == ROLE_NONE);
    if (!report_is_alive(buffer, e->report->peak_step)) continue;
    group->bytes += buffer->padding_bytes;
    if (buffer->padding_bytes > group->largest_bytes)
      group->largest = view, group->largest_bytes = buffer->padding_bytes;
  }
  VEC_FOR_EACH(group, &groups)
    if (findings_matter(e, (*group)->bytes)) add_group(e, *group);
}
