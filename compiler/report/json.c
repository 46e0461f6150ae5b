/* The report for programs. docs/report.md defines its fields, which may be added to but never
 * change. */
#include <jansson.h>
#include <stdlib.h>
#include <string.h>

#include "base/integers.h"
#include "compiler/report/report.h"

/* JSON holds only valid UTF-8, and a module's names may be any bytes. */
static json_t *name_of(const char *bytes) {
  json_t *string = json_string(bytes);
  char *ascii = string ? NULL : strdup(bytes);
  for (char *c = ascii; c && *c; c++)
    if (*c & 0x80) *c = '?';
  if (ascii) string = json_string(ascii);
  free(ascii);
  return string;
}

/* Any failure leaves `*array` NULL. */
static void append(json_t **array, json_t *item) {
  if (json_array_append_new(*array, item) == 0) return;
  json_decref(*array);
  *array = NULL;
}

static json_t *buffers_of(const Mexe__Report *report) {
  json_t *buffers = json_array();
  for (size_t i = 0; i < report->n_buffers; i++) {
    const Mexe__Report__Buffer *b = report->buffers[i];
    json_t *buffer = json_pack(
        "{so ss sI sI sI sI so so so so sI}", "name", name_of(b->name), "space",
        report_space_name(b->space), "offset", (json_int_t)b->offset, "bytes", (json_int_t)b->bytes,
        "first_step", (json_int_t)b->first_step, "last_step", (json_int_t)b->last_step, "shape",
        name_of(b->shape), "op", name_of(b->op), "op_name", name_of(b->op_name), "source_file",
        name_of(b->source_file), "source_line", (json_int_t)b->source_line);
    append(&buffers, buffer);
  }
  return buffers;
}

static json_t *warnings_of(const Mexe__Report *report) {
  json_t *warnings = json_array();
  for (size_t i = 0; i < report->n_warnings; i++) {
    const Mexe__Report__Warning *w = report->warnings[i];
    append(&warnings, json_pack("{so so sI sI sI}", "message", name_of(w->message), "source_file",
                                name_of(w->source_file), "source_line", (json_int_t)w->source_line,
                                "bytes", (json_int_t)w->bytes, "count", (json_int_t)w->count));
  }
  return warnings;
}

static json_t *moves_of(const Mexe__Report *report) {
  json_t *moves = json_array();
  for (size_t i = 0; i < report->n_moves; i++) {
    const Mexe__Report__Move *m = report->moves[i];
    append(&moves, json_pack("{so sI sI sI sI so so so so sI}", "kind", name_of(m->kind), "count",
                             (json_int_t)m->count, "pieces", (json_int_t)m->pieces, "saved_bytes",
                             (json_int_t)m->saved_bytes, "added_nanoseconds",
                             (json_int_t)m->added_nanoseconds, "shape", name_of(m->shape), "op",
                             name_of(m->op), "op_name", name_of(m->op_name), "source_file",
                             name_of(m->source_file), "source_line", (json_int_t)m->source_line));
  }
  return moves;
}

static json_t *mesh_of(const Mexe__Mesh *mesh) {
  json_t *axes = json_array();
  for (size_t i = 0; i < mesh->n_axes; i++) {
    json_t *axis = json_pack("{so sI}", "name", name_of(mesh->axes[i]->name), "size",
                             (json_int_t)mesh->axes[i]->size);
    append(&axes, axis);
  }
  return axes;
}

meshc_error *report_write_json(text *out, const Mexe__Executable *executable) {
  const Mexe__Report *r = executable->report;
  report_fullest fullest = report_find_fullest(out->arena, r);
  const struct {
    const char *name;
    uint64_t value;
  } figures[] = {
      {"argument_bytes", r->argument_bytes},
      {"output_bytes", r->output_bytes},
      {"alias_bytes", r->alias_bytes},
      {"temp_bytes", r->temp_bytes},
      {"peak_bytes", report_peak_bytes(r)},
      {"reserve_bytes", r->reserve_bytes},
      {"host_bytes", 0},
      {"wire_bytes", r->wire_bytes},
      {"flops", r->flops},
      {"steps", r->steps},
      {"peak_step", fullest.step},
      {"unfitted_peak_bytes", r->unfitted_bytes},
      {"step_nanoseconds", r->step_nanoseconds},
      {"exposed_nanoseconds", r->exposed_nanoseconds},
  };
  json_t *root = json_pack("{so so so}", "name", name_of(executable->name), "target",
                           name_of(executable->target->name), "mesh", mesh_of(executable->mesh));
  int failed = 0;
  for (int i = 0; i < COUNT_OF(figures); i++)
    failed |=
        json_object_set_new(root, figures[i].name, json_integer((json_int_t)figures[i].value));
  if (r->has_limit)
    failed |= json_object_set_new(root, "limit_bytes", json_integer((json_int_t)r->limit_bytes));
  failed |= json_object_set_new(root, "moves", moves_of(r));
  failed |= json_object_set_new(root, "warnings", warnings_of(r));
  failed |= json_object_set_new(root, "buffers", buffers_of(r));
  char *dumped = failed ? NULL : json_dumps(root, JSON_INDENT(1));
  json_decref(root);
  if (!dumped) return error_out_of_memory();
  text_add(out, dumped);
  text_add(out, "\n");
  free(dumped);
  return NULL;
}
