/* What a launch costs: launch FILE.mexe prints microseconds for each way of launching, as the best
 * of several rounds. Every buffer is made beforehand. */
#include <stdio.h>
#include <stdlib.h>

#include "base/clock.h"
#include "meshc/runtime.h"

enum { ROUNDS = 7, LAUNCHES = 20000, MAX_SLOTS = 16 };

typedef struct {
  meshc_executable *executable;
  meshc_buffer *arguments[MAX_SLOTS], *results[MAX_SLOTS];
} program;

static void check(meshc_error *error) {
  if (!error) return;
  fprintf(stderr, "%s\n", meshc_error_message(error));
  exit(EXIT_FAILURE);
}

static void run(program *p) {
  check(meshc_executable_run(p->executable, p->arguments, p->results));
}

static void launch(program *p) {
  check(meshc_executable_launch(p->executable, p->arguments, p->results, NULL, NULL));
}

static void launch_and_wait(program *p) {
  meshc_event *done;
  check(meshc_executable_launch(p->executable, p->arguments, p->results, NULL, &done));
  check(meshc_event_wait(done, 0));
  meshc_event_destroy(done);
}

static void measure(program *p, const char *name, void (*step)(program *)) {
  double best = 0;
  for (int round = 0; round < ROUNDS; round++) {
    double started = clock_seconds();
    for (int i = 1; i < LAUNCHES; i++) step(p);
    run(p); /* It waits for all before it. */
    double seconds = clock_seconds() - started;
    if (round == 0 || seconds < best) best = seconds;
  }
  printf("%s %.3f\n", name, best / LAUNCHES * 1e6);
}

int main(int argc, char **argv) {
  if (argc != 2) return EXIT_FAILURE;
  meshc_client_config config = MESHC_CLIENT_CONFIG_INIT;
  meshc_client *client;
  program p = {0};
  check(meshc_client_create(&config, &client));
  check(meshc_executable_load_file(client, argv[1], &p.executable));
  if (meshc_executable_num_arguments(p.executable) > MAX_SLOTS ||
      meshc_executable_num_results(p.executable) > MAX_SLOTS)
    check(meshc_error_create(MESHC_INVALID_INPUT, "the program has too many tensors"));
  check(meshc_arguments_randomize(p.executable, 0, p.arguments));
  measure(&p, "run", run);
  measure(&p, "launch", launch);
  measure(&p, "launch_and_wait", launch_and_wait);
  for (int i = 0; i < MAX_SLOTS; i++) {
    meshc_buffer_destroy(p.arguments[i]);
    meshc_buffer_destroy(p.results[i]);
  }
  meshc_executable_destroy(p.executable);
  meshc_client_destroy(client);
  return EXIT_SUCCESS;
}
