/* Splits the bytes sent by the axes that they travel along, and then by source line and shape. */
#include "base/integers.h"
#include "base/ranking.h"
#include "compiler/explain/explain.h"
#include "hlo/query.h"
#include "proto/message.h"

static hlo_digit_set digits_travelled(const hlo_mesh *mesh, const hlo_instr *collective) {
  if (collective->op != HLO_PERMUTE) return hlo_digits_set(&collective->attr.group);
  hlo_digit_set travelled = 0;
  hlo_ints pairs = collective->attr.pairs;
  for (int digit = 0; digit < mesh->num_digits; digit++) {
    hlo_sub_axis own = mesh->digits[digit];
    for (int i = 0; i + 1 < pairs.count && !(travelled >> digit & 1); i += 2)
      if (pairs.at[i] / own.stride % own.size != pairs.at[i + 1] / own.stride % own.size)
        travelled |= 1U << digit;
  }
  return travelled;
}

static void add_line(explainer *e, map *known, Mexe__Report__Traffic *traffic,
                     const explained_step *step, int64_t bytes) {
  const hlo_instr *collective = step->step->instr;
  const hlo_origin *origin = collective->origin;
  const char *shape = hlo_shape_string(e->scratch, collective->shape);
  const char *key = arena_printf(e->scratch, "%p %d %s %d %s", (void *)traffic, collective->op,
                                 shape, origin->source_line, message_string(origin->source_file));
  void **slot = map_slot(e->scratch, known, key, strlen(key));
  Mexe__Report__Traffic__Line *line = *slot;
  if (!line) {
    line = *slot = MESSAGE_APPEND(e->arena, traffic, lines, mexe__report__traffic__line);
    line->op = message_string(hlo_ops[collective->op].name);
    line->shape = arena_strdup(e->arena, shape);
    line->source_file = message_string(origin->source_file);
    line->source_line = origin->source_line;
  }
  line->bytes = saturating_add((int64_t)line->bytes, bytes);
  line->count = saturating_add((int64_t)line->count, step->trips);
}

void explain_traffic(explainer *e) {
  Mexe__Report *report = e->report;
  map by_axes = {0}, lines = {0};
  for (const explained_step *step = e->steps; step < e->steps + e->plan->num_steps; step++) {
    if (!plan_starts_collective(step->step) || !step->is_counted) continue;
    int64_t bytes = saturating_multiply(hlo_bytes_sent(e->mesh, step->step->instr), step->trips);
    if (!bytes) continue;
    hlo_digit_set digits = digits_travelled(e->mesh, step->step->instr);
    void **slot = map_slot(e->scratch, &by_axes, &digits, sizeof digits);
    Mexe__Report__Traffic *traffic = *slot;
    if (!traffic) {
      traffic = *slot = MESSAGE_APPEND(e->arena, report, traffic, mexe__report__traffic);
      traffic->axes = message_string(explain_axes(e->arena, e->mesh, digits));
    }
    traffic->bytes = saturating_add((int64_t)traffic->bytes, bytes);
    add_line(e, &lines, traffic, step, bytes);
  }
  RANK_BY(e->scratch, report->traffic, report->n_traffic, bytes);
  MESSAGE_FOR_EACH(traffic, report, traffic)
  RANK_BY(e->scratch, traffic->lines, traffic->n_lines, bytes);
}
