/* One host of a job that outlives a failure: server FILE.mexe TIMEOUT
 *
 * It steps until something goes wrong, and says what. Then, if hosts_test.py starts the missing
 * rank again, it joins anew and takes three steps. With a third argument it is such a rank. */
#include <stdio.h>
#include <stdlib.h>

#include "base/error.h"
#include "tests/runtime/folder_store.h"

enum { MAX_SLOTS = 64, LONG_TIMEOUT = 60 };

typedef struct {
  meshc_hosts *hosts;
  meshc_client *client;
  meshc_executable *executable;
  meshc_buffer *arguments[MAX_SLOTS], *results[MAX_SLOTS];
} server;

static meshc_error *serve(server *s, const char *path, const char *attempt, double timeout,
                          uint64_t steps) {
  TRY(join_test_hosts(attempt, LONG_TIMEOUT, &s->hosts));
  meshc_client_config config = MESHC_CLIENT_CONFIG_INIT;
  config.platform = getenv("MESHC_TEST_GPU") ? MESHC_PLATFORM_CUDA : MESHC_PLATFORM_CPU;
  config.num_devices = 4 / meshc_hosts_count(s->hosts);
  config.timeout_seconds = timeout;
  config.hosts = s->hosts;
  TRY(meshc_client_create(&config, &s->client));
  TRY(meshc_executable_load_file(s->client, path, &s->executable));
  TRY(meshc_arguments_randomize(s->executable, 0, s->arguments));
  for (uint64_t step = 1; step <= steps; step++) {
    TRY(meshc_executable_run(s->executable, s->arguments, s->results));
    if (step == 3) printf("%s attempt is stepping\n", attempt);
  }
  return NULL;
}

static bool attempt(const char *path, const char *name, double timeout, uint64_t steps) {
  server s = {0};
  meshc_error *error = serve(&s, path, name, timeout, steps);
  if (error) printf("%s\n", meshc_error_message(error));
  meshc_error_free(error);
  for (int i = 0; i < MAX_SLOTS; i++) {
    meshc_buffer_destroy(s.arguments[i]);
    meshc_buffer_destroy(s.results[i]);
  }
  meshc_executable_destroy(s.executable);
  meshc_client_destroy(s.client);
  meshc_hosts_destroy(s.hosts);
  printf("%s attempt is over\n", name);
  return !error;
}

int main(int argc, char **argv) {
  setlinebuf(stdout);
  if (argc == 3) attempt(argv[1], "first", strtod(argv[2], NULL), UINT64_MAX);
  return attempt(argv[1], "second", LONG_TIMEOUT, 3) ? EXIT_SUCCESS : EXIT_FAILURE;
}
