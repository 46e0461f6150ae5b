/* A copy of every computation, instruction and operand list, each with its place. */
#include "passes/fit/snapshot.h"

typedef struct saved saved;
struct saved {
  saved *next;
  void *place;
  size_t size;
  char bytes[];
};

struct fit_snapshot {
  saved *first;
};

static void save(fit_snapshot *snapshot, arena *home, void *place, size_t size) {
  if (!size) return;
  saved *copy = arena_alloc(home, 1, sizeof *copy + size);
  *copy = (saved){snapshot->first, place, size};
  memcpy(copy->bytes, place, size);
  snapshot->first = copy;
}

fit_snapshot *fit_take_snapshot(const hlo_module *module, arena *home) {
  fit_snapshot *snapshot = ARENA_NEW(home, fit_snapshot);
  hlo_computation_vec computations = hlo_module_computations(module, home);
  VEC_FOR_EACH(computation, &computations) {
    save(snapshot, home, *computation, sizeof **computation);
    HLO_FOR_EACH(instr, *computation) {
      save(snapshot, home, instr, sizeof *instr);
      save(snapshot, home, (void *)instr->operands, instr->num_operands * sizeof(hlo_instr *));
    }
  }
  return snapshot;
}

void fit_restore(const fit_snapshot *snapshot) {
  for (const saved *copy = snapshot->first; copy; copy = copy->next)
    memcpy(copy->place, copy->bytes, copy->size);
}
