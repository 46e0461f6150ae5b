/* A C program that needs only the runtime: run SQUARES.mexe */
#include <meshc/runtime.h>
#include <stdio.h>
#include <stdlib.h>

enum { NUM_DEVICES = 2 };

/* The runtime has functions of these names inside it, which must neither clash with these nor be
 * replaced by them. */
void error_new(void) { abort(); }
void arena_alloc(void) { abort(); }

static void check(meshc_error *error) {
  if (!error) return;
  fprintf(stderr, "%s\n", meshc_error_message(error));
  meshc_error_free(error);
  exit(1);
}

int main(int argc, char **argv) {
  if (argc != 2) return 2;
  meshc_client_config config = MESHC_CLIENT_CONFIG_INIT;
  config.num_devices = NUM_DEVICES;
  meshc_client *client;
  meshc_executable *squares;
  check(meshc_client_create(&config, &client));
  check(meshc_executable_load_file(client, argv[1], &squares));

  float x[] = {1, 2, 3, 4}, sum = 0;
  meshc_buffer *arguments[NUM_DEVICES] = {0}, *results[NUM_DEVICES] = {0};
  check(meshc_tensor_write(meshc_executable_argument(squares, 0), x, sizeof x, arguments));
  check(meshc_executable_run(squares, arguments, results));
  check(meshc_tensor_read(meshc_executable_result(squares, 0), results, &sum, sizeof sum));
  printf("%g\n", sum);

  for (int device = 0; device < NUM_DEVICES; device++) {
    meshc_buffer_destroy(arguments[device]);
    meshc_buffer_destroy(results[device]);
  }
  meshc_executable_destroy(squares);
  meshc_client_destroy(client);
  return 0;
}
