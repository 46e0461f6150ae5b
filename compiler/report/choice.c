/* Flags are never wrapped, so that they can be pasted. */
#include "compiler/report/choice.h"

#include <stdbool.h>

#include "compiler/report/layout.h"
#include "proto/message.h"

enum { MARGIN = 4, MAX_GROUPS = 40 };

static void write_flags(text *out, int margin, char *const *flags, size_t count) {
  text words = {out->arena};
  for (size_t i = 0; i < count; i++) text_add_shell_word(&words, flags[i]);
  if (count) text_printf(out, "%*s%s\n", margin - 1, "", text_printable(out->arena, words.chars));
}

static void add_rows(arena *a, layout_rows *rows, Mexe__Report__Choice__Group *const *groups,
                     size_t count) {
  for (size_t i = 0; i < count && i < MAX_GROUPS; i++)
    VEC_PUSH(
        a, rows,
        (layout_row){{layout_bytes(a, groups[i]->bytes), arena_printf(a, "%u x", groups[i]->count),
                      groups[i]->name, groups[i]->partition_spec,
                      groups[i]->is_uneven ? "uneven, which JAX refuses: see --boundary" : ""}});
  if (count > MAX_GROUPS)
    VEC_PUSH(
        a, rows,
        (layout_row){
            {"", "", arena_printf(a, "and %zu more, in the JSON report", count - MAX_GROUPS)}});
}

void report_write_choice(text *out, const Mexe__Report *report) {
  const Mexe__Report__Choice *choice = report->choice;
  if (!choice) return;
  arena *a = out->arena;
  layout_rows rows = {0};
  add_rows(a, &rows, choice->arguments, choice->n_arguments);
  add_rows(a, &rows, choice->results, choice->n_results);
  if (!rows.count) {
    bool has_devices = false;
    MESSAGE_FOR_EACH(axis, report, mesh) has_devices |= axis->size > 1;
    text_add(
        out,
        has_devices
            ? "\nThe annotations leave --auto-shard nothing to choose.\n"
            : "\nOne device leaves --auto-shard nothing to choose: give it more with --mesh.\n");
    return;
  }
  text_printf(out, "\nShardings chosen, of %u considered and %u planned:\n\n", choice->considered,
              choice->planned);
  layout_table(out, &rows, "rrlll");
  if (choice->n_flags) text_add(out, "\nThe same as flags:\n\n");
  write_flags(out, MARGIN, choice->flags, choice->n_flags);
  if (choice->n_runners_up) text_add(out, "\nRunners-up, with the flags that they change:\n\n");
  MESSAGE_FOR_EACH(other, choice, runners_up) {
    if (other->is_planned)
      layout_paragraph(out, MARGIN, "", "Planned, at %s and %s: %s.",
                       layout_bytes(a, other->peak_bytes),
                       layout_duration(a, (double)other->step_nanoseconds), other->reason);
    else
      layout_paragraph(out, MARGIN, "", "Not planned, since %s.", other->reason);
    write_flags(out, 2 * MARGIN, other->flags, other->n_flags);
  }
}
