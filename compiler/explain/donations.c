/* Only a result that is an argument's next version counts as a chance. The caller may well need any
 * other argument again. */
#include "compiler/explain/donations.h"

const donation_chance *donation_chances(arena *a, const plan *p, const value_graph *graph) {
  const hlo_module *module = p->module;
  donation_chance *chances = ARENA_ARRAY(a, donation_chance, module->arguments.count);
  VEC_FOR_EACH(donation, &module->donations) chances[donation->argument].is_donated = true;
  VEC_FOR_EACH(buffer, &p->results)
    if ((*buffer)->space == PLAN_ARGUMENT) chances[(*buffer)->index].is_reused = true;
  for (int i = 0; i < module->arguments.count; i++) {
    const hlo_global_value *argument = &module->arguments.at[i];
    int result = graph->arguments.at[i]->successor;
    bool is_free = result >= 0 && p->results.at[result]->space == PLAN_OUTPUT &&
                   hlo_sharding_equal(argument->sharding, module->results.at[result].sharding);
    chances[i].result = is_free ? result : -1;
    chances[i].bytes = hlo_shard_bytes(&module->mesh, argument->sharding, argument->shape);
  }
  return chances;
}
