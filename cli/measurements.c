/* What `run` prints for --verbose and --profile. */
#include <inttypes.h>
#include <string.h>

#include "cli/cli.h"

enum { COSTS_SHOWN = 15 };

meshc_error *cli_print_measurements(const request *r, meshc_client *client, double fastest_step,
                                    uint64_t bytes_sent) {
  uint64_t most = 0;
  for (int d = 0; d < meshc_client_num_devices(client); d++) {
    meshc_memory_stats stats = MESHC_MEMORY_STATS_INIT;
    meshc_error *error = meshc_client_memory_stats(client, d, MESHC_MEMORY_DEVICE, &stats);
    if (error) return error;
    if (stats.reserve_bytes > most) most = stats.reserve_bytes;
  }
  cli_clear_progress();
  if (bytes_sent)
    fprintf(stderr, "rank %d sent %" PRIu64 " bytes a step to other hosts\n",
            meshc_hosts_rank(r->hosts), bytes_sent / r->repeat);
  if (!cli_speaks(r)) return NULL;
  fprintf(stderr, "fastest step: %.3f ms\n", fastest_step * 1e3);
  if (most) fprintf(stderr, "outside the plan: %" PRIu64 " bytes on the fullest device\n", most);
  return NULL;
}

static void print_cost(FILE *stream, meshc_cost cost, double total_seconds) {
  fprintf(stream, "%10.3f %10.3f %5.0f%% %8.0f  %s", cost.seconds * 1e3,
          cost.modelled_seconds * 1e3, total_seconds > 0 ? 100 * cost.seconds / total_seconds : 0,
          cost.count, cost.op);
  if (cost.source_file && *cost.source_file)
    fprintf(stream, " at %s:%d", basename(cost.source_file), cost.source_line);
  fputc('\n', stream);
}

static void add_cost(meshc_cost *total, const meshc_cost *cost) {
  total->count += cost->count;
  total->seconds += cost->seconds;
  total->modelled_seconds += cost->modelled_seconds;
}

void cli_print_costs(FILE *stream, meshc_profile *profile) {
  meshc_cost all = {"all"}, rest = {"the rest"};
  const meshc_cost *cost;
  for (size_t i = 0; (cost = meshc_profile_cost(profile, i)); i++) {
    add_cost(&all, cost);
    if (i >= COSTS_SHOWN) add_cost(&rest, cost);
  }
  fprintf(stream, "\nMilliseconds in one step on one device, on average:\n\n%10s %10s %6s %8s\n",
          "measured", "modelled", "share", "times");
  for (size_t i = 0; i < COSTS_SHOWN && (cost = meshc_profile_cost(profile, i)); i++)
    print_cost(stream, *cost, all.seconds);
  if (rest.count > 0) print_cost(stream, rest, all.seconds);
  print_cost(stream, all, all.seconds);
}
