/* One host of a job: server FILE.mexe TIMEOUT [again | busy | OTHER.mexe]
 *
 * It steps until something goes wrong, and says what. Then, if hosts_test.py starts the missing
 * rank again, it joins anew and takes three steps. With "again" it is such a rank. With "busy" it
 * saves, launches and calls back all at once, and with another executable its last rank takes a
 * step of that one instead. */
#include <pthread.h>
#include <semaphore.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>

#include "base/error.h"
#include "tests/runtime/folder_store.h"

enum { MAX_SLOTS = 64, LONG_TIMEOUT = 60, MORE_THAN_MAY_BE_PENDING = 100 };

typedef struct {
  const char *path, *other_path;
  meshc_hosts *hosts;
  meshc_client *client;
  meshc_executable *executable, *other;
  meshc_buffer *arguments[MAX_SLOTS], *results[MAX_SLOTS];
  meshc_error *callback_error;
  sem_t has_called_back;
} server;

static meshc_error *set_up(server *s, const char *attempt, double timeout) {
  TRY(join_test_hosts(attempt, LONG_TIMEOUT, &s->hosts));
  meshc_client_config config = MESHC_CLIENT_CONFIG_INIT;
  config.platform = getenv("MESHC_TEST_GPU") ? MESHC_PLATFORM_CUDA : MESHC_PLATFORM_CPU;
  config.num_devices = 4 / meshc_hosts_count(s->hosts);
  config.timeout_seconds = timeout;
  config.hosts = s->hosts;
  TRY(meshc_client_create(&config, &s->client));
  TRY(meshc_executable_load_file(s->client, s->path, &s->executable));
  if (s->other_path) TRY(meshc_executable_load_file(s->client, s->other_path, &s->other));
  return meshc_arguments_randomize(s->executable, 0, s->arguments);
}

static meshc_error *take_steps(server *s, const char *attempt, uint64_t steps) {
  for (uint64_t step = 1; step <= steps; step++) {
    TRY(meshc_executable_run(s->executable, s->arguments, s->results));
    if (step == 3) printf("%s attempt is stepping\n", attempt);
  }
  return NULL;
}

static meshc_error *step_forever(server *s) { return take_steps(s, "first", UINT64_MAX); }
static meshc_error *step_thrice(server *s) { return take_steps(s, "second", 3); }

static meshc_error *step_out_of_order(server *s) {
  bool is_last = meshc_hosts_rank(s->hosts) == meshc_hosts_count(s->hosts) - 1;
  return meshc_executable_run(is_last ? s->other : s->executable, s->arguments, s->results);
}

static meshc_error *launch(server *s, meshc_event **done) {
  return meshc_executable_launch(s->executable, s->arguments, s->results, NULL, done);
}

/* Both the unloading and the last launches have to wait for launches that are not done yet. */
static void unload_and_launch(void *context, const meshc_error *error) {
  (void)error;
  server *s = context;
  meshc_executable_destroy(s->other);
  s->other = NULL;
  for (int i = 0; !s->callback_error && i < MORE_THAN_MAY_BE_PENDING; i++)
    s->callback_error = launch(s, NULL);
  sem_post(&s->has_called_back);
}

static void *save(void *context) {
  const server *s = context;
  return meshc_results_save(s->executable, s->results, "pipe");
}

static meshc_error *launch_twice(server *s) {
  meshc_event *done;
  TRY(launch(s, &done));
  meshc_event_on_ready(done, unload_and_launch, s);
  meshc_event_destroy(done);
  return launch(s, NULL);
}

/* The results are more than a pipe holds, so the launches are queued in the middle of the save. */
static meshc_error *be_busy(server *s) {
  TRY(take_steps(s, "busy", 1));
  sem_init(&s->has_called_back, false, 0);
  mkfifo("pipe", S_IRWXU);
  pthread_t saver;
  TRY(error_from_thread_status(pthread_create(&saver, NULL, save, s)));
  FILE *saved = fopen("pipe", "rb");
  if (!saved) abort();
  meshc_error *error = launch_twice(s);
  while (getc(saved) != EOF) continue;
  fclose(saved);
  void *save_error;
  pthread_join(saver, &save_error);
  TRY(error);
  sem_wait(&s->has_called_back);
  return save_error ? save_error : s->callback_error;
}

static bool attempt(server s, const char *name, double timeout, meshc_error *(*work)(server *)) {
  meshc_error *error = set_up(&s, name, timeout);
  if (!error) error = work(&s);
  if (error) printf("%s\n", meshc_error_message(error));
  meshc_error_free(error);
  for (int i = 0; i < MAX_SLOTS; i++) {
    meshc_buffer_destroy(s.arguments[i]);
    meshc_buffer_destroy(s.results[i]);
  }
  meshc_executable_destroy(s.executable);
  meshc_executable_destroy(s.other);
  meshc_client_destroy(s.client);
  meshc_hosts_destroy(s.hosts);
  printf("%s attempt is over\n", name);
  return !error;
}

static bool serve(const char *path, double timeout, const char *way) {
  if (!way) attempt((server){path}, "first", timeout, step_forever);
  if (!way || !strcmp(way, "again"))
    return attempt((server){path}, "second", LONG_TIMEOUT, step_thrice);
  if (!strcmp(way, "busy")) return attempt((server){path, path}, way, timeout, be_busy);
  return attempt((server){path, way}, "only", timeout, step_out_of_order);
}

int main(int argc, char **argv) {
  setlinebuf(stdout);
  return argc >= 3 && serve(argv[1], strtod(argv[2], NULL), argv[3]) ? EXIT_SUCCESS : EXIT_FAILURE;
}
