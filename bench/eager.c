/* The time from a module in memory to a loaded executable. For each file named, prints the median
 * milliseconds to plan, to generate code, to load, and to do all three. */
#include <stdio.h>
#include <stdlib.h>

#include "base/clock.h"
#include "meshc/compiler.h"
#include "meshc/runtime.h"

enum { ROUNDS = 21 };
typedef enum { PLAN, COMPILE, LOAD, TOTAL, NUM_STAGES } stage;

static void check(meshc_error *error) {
  if (!error) return;
  fprintf(stderr, "%s\n", meshc_error_message(error));
  exit(EXIT_FAILURE);
}

static double now_in_milliseconds(void) { return clock_seconds() * 1e3; }

static void time_round(meshc_client *client, const meshc_program *program,
                       double times[NUM_STAGES][ROUNDS], int round) {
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
  times[PLAN][round] = planned - start;
  times[COMPILE][round] = compiled - planned;
  times[LOAD][round] = loaded - compiled;
  times[TOTAL][round] = loaded - start;
}

static int compare_times(const void *a, const void *b) {
  double x = *(const double *)a, y = *(const double *)b;
  return (x > y) - (x < y);
}

int main(int argc, char **argv) {
  meshc_client_config config = MESHC_CLIENT_CONFIG_INIT;
  meshc_client *client;
  check(meshc_client_create(&config, &client));
  for (int i = 1; i < argc; i++) {
    meshc_program *program;
    check(meshc_program_read_file(argv[i], &program));
    double times[NUM_STAGES][ROUNDS];
    for (int round = 0; round < ROUNDS; round++) time_round(client, program, times, round);
    for (stage s = PLAN; s < NUM_STAGES; s++) {
      qsort(times[s], ROUNDS, sizeof times[s][0], compare_times);
      printf("%.3f%c", times[s][ROUNDS / 2], s == TOTAL ? '\n' : ' ');
    }
    meshc_program_destroy(program);
  }
  meshc_client_destroy(client);
}
