/* The time from a module in memory to a loaded executable. For each file named, prints the
 * milliseconds to plan, to generate code, to load and in all, in the fastest of several rounds. */
#include <stdio.h>
#include <stdlib.h>

#include "base/clock.h"
#include "meshc/compiler.h"
#include "meshc/runtime.h"

enum { ROUNDS = 21 };

typedef struct {
  double plan, compile, load, total;
} timing;

static void check(meshc_error *error) {
  if (!error) return;
  fprintf(stderr, "%s\n", meshc_error_message(error));
  exit(EXIT_FAILURE);
}

static double now_in_milliseconds(void) { return clock_seconds() * 1e3; }

static timing time_round(meshc_client *client, const meshc_program *program) {
  meshc_plan *plan;
  meshc_bytes *image;
  meshc_executable *executable;
  double start = now_in_milliseconds();
  check(meshc_plan_create(program, NULL, &plan));
  double planned = now_in_milliseconds();
  check(meshc_plan_compile(plan, &image));
  meshc_plan_destroy(plan);
  double compiled = now_in_milliseconds();
  check(
      meshc_executable_load(client, meshc_bytes_data(image), meshc_bytes_size(image), &executable));
  meshc_bytes_destroy(image);
  double loaded = now_in_milliseconds();
  meshc_executable_destroy(executable);
  return (timing){planned - start, compiled - planned, loaded - compiled, loaded - start};
}

int main(int argc, char **argv) {
  meshc_client_config config = MESHC_CLIENT_CONFIG_INIT;
  meshc_client *client;
  check(meshc_client_create(&config, &client));
  for (int i = 1; i < argc; i++) {
    meshc_program *program;
    check(meshc_program_read_file(argv[i], &program));
    timing best = time_round(client, program);
    for (int round = 1; round < ROUNDS; round++) {
      timing next = time_round(client, program);
      if (next.total < best.total) best = next;
    }
    printf("%.3f %.3f %.3f %.3f\n", best.plan, best.compile, best.load, best.total);
    meshc_program_destroy(program);
  }
  meshc_client_destroy(client);
}
