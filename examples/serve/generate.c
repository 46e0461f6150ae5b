/* Continues a prompt with a model's likeliest tokens, using nothing but meshc's runtime:
 *
 *   generate PREFILL.mexe DECODE.mexe CHECKPOINT COUNT TOKEN...
 *
 * Both programs are step() of gpt2.py, the first for a block of tokens and the second for one. */
#include <meshc/runtime.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

#define FAIL(format, ...) (fprintf(stderr, "generate: " format "\n", __VA_ARGS__), exit(1))

/* The programs use the same buffers, so there is one copy of the weights and of the cache. */
typedef struct {
  meshc_client *client;
  meshc_executable *prefill, *decode;
  int num_devices, num_arguments, num_results;
  meshc_buffer **arguments, **results; /* Tensor t on device d is at [t * num_devices + d]. */
} server;

static void check(meshc_error *error) {
  if (error) FAIL("%s", meshc_error_message(error));
}

static void *allocate(size_t count, size_t size) {
  void *zeros = calloc(count, size);
  if (!zeros) FAIL("no memory for %zu items", count);
  return zeros;
}

static int parse_number(const char *what, const char *text, int64_t least, int64_t most) {
  char *end;
  long number = strtol(text, &end, 10);
  if (end == text || *end || number < least || number > most)
    FAIL("%s must be from %ld to %ld, not '%s'", what, (long)least, (long)most, text);
  return (int)number;
}

static double now(void) {
  struct timespec time;
  clock_gettime(CLOCK_MONOTONIC, &time);
  return (double)time.tv_sec + 1e-9 * (double)time.tv_nsec;
}

/* A dimension of the first argument whose name contains `part`. */
static int64_t dimension(const meshc_executable *program, const char *part, int dim) {
  const meshc_tensor *tensor;
  for (int i = 0; (tensor = meshc_executable_argument(program, i)); i++)
    if (strstr(meshc_tensor_name(tensor), part) && dim < meshc_tensor_rank(tensor))
      return meshc_tensor_dims(tensor)[dim];
  FAIL("%s has no argument '%s'; export.py makes the programs", meshc_executable_name(program),
       part);
}

/* A client with the devices that the executable at `path` was compiled for. */
static meshc_client *create_client(meshc_hosts *hosts, const char *path) {
  FILE *file = fopen(path, "rb");
  char *image = NULL;
  size_t size = 0;
  FILE *copy = open_memstream(&image, &size);
  if (!file || !copy) FAIL("cannot read %s", path);
  for (int byte; (byte = getc(file)) != EOF;) putc(byte, copy);
  fclose(file);
  fclose(copy);

  meshc_client_config config = MESHC_CLIENT_CONFIG_INIT;
  config.hosts = hosts;
  meshc_client *client;
  check(meshc_client_config_match(&config, image, size));
  check(meshc_client_create(&config, &client));
  free(image);
  return client;
}

static server load_programs(meshc_hosts *hosts, const char *prefill, const char *decode) {
  server s = {.client = create_client(hosts, decode)};
  check(meshc_executable_load_file(s.client, prefill, &s.prefill));
  check(meshc_executable_load_file(s.client, decode, &s.decode));
  s.num_devices = meshc_executable_num_devices(s.decode);
  s.num_arguments = meshc_executable_num_arguments(s.decode);
  s.num_results = meshc_executable_num_results(s.decode);
  s.arguments = allocate(s.num_arguments * s.num_devices, sizeof(meshc_buffer *));
  s.results = allocate(s.num_results * s.num_devices, sizeof(meshc_buffer *));

  bool same = meshc_executable_num_arguments(s.prefill) == s.num_arguments &&
              meshc_executable_num_results(s.prefill) == s.num_results;
  for (int i = 0; same && i < s.num_arguments; i++)
    same = i == meshc_executable_find_argument(s.decode, "tokens") ||
           meshc_tensor_matches(meshc_executable_argument(s.prefill, i),
                                meshc_executable_argument(s.decode, i));
  if (!same) FAIL("%s and %s were not exported together", prefill, decode);
  return s;
}

/* The cache is the donated arguments. Attention weighs its unused part by 0, which would not
 * cancel a NaN. */
static void clear_cache(server *s) {
  for (int i = 0; i < s->num_arguments; i++) {
    const meshc_tensor *tensor = meshc_executable_argument(s->decode, i);
    if (meshc_tensor_alias(tensor) < 0) continue;
    size_t size = meshc_tensor_shard_size(tensor);
    void *zeros = allocate(size, 1);
    for (int device = 0; device < s->num_devices; device++) {
      meshc_buffer **shard = &s->arguments[i * s->num_devices + device];
      check(meshc_buffer_create(s->client, device, meshc_tensor_memory(tensor), size, shard));
      check(meshc_buffer_write(*shard, 0, zeros, size));
    }
    free(zeros);
  }
}

static void destroy_buffers(meshc_buffer **buffers, int count) {
  for (int i = 0; i < count; i++) {
    meshc_buffer_destroy(buffers[i]);
    buffers[i] = NULL;
  }
}

/* Gives an argument new buffers, since the programs' "tokens" differ in size. */
static void set_argument(server *s, const meshc_executable *program, const char *name,
                         const int32_t *values, size_t count) {
  int index = meshc_executable_find_argument(program, name);
  if (index < 0) FAIL("%s has no argument '%s'", meshc_executable_name(program), name);
  meshc_buffer **shards = &s->arguments[index * s->num_devices];
  destroy_buffers(shards, s->num_devices);
  check(meshc_tensor_write(meshc_executable_argument(program, index), values,
                           count * sizeof *values, shards));
}

/* Runs the block of `text` that holds `position`, and returns the token that follows it. */
static int32_t step(server *s, meshc_executable *program, const int32_t *text, int32_t position) {
  int64_t block = dimension(program, "tokens", 0);
  set_argument(s, program, "tokens", &text[position - position % block], block);
  set_argument(s, program, "position", &position, 1);
  check(meshc_executable_run(program, s->arguments, s->results));

  int32_t next = 0;
  for (int i = 0; i < s->num_results; i++) {
    const meshc_tensor *result = meshc_executable_result(program, i);
    meshc_buffer **shards = &s->results[i * s->num_devices];
    int argument = meshc_tensor_alias(result);
    if (argument < 0) {
      check(meshc_tensor_read(result, shards, &next, sizeof next));
    } else { /* The cache was updated in place, and its buffers moved here. Take them back. */
      memcpy(&s->arguments[argument * s->num_devices], shards, s->num_devices * sizeof *shards);
      memset(shards, 0, s->num_devices * sizeof *shards);
    }
  }
  return next;
}

/* `text` has the prompt in its first `length` tokens, and gets `count` more. */
static void generate(server *s, int32_t *text, int length, int count, bool prints) {
  double started = now();
  int block = (int)dimension(s->prefill, "tokens", 0);
  for (int end = block; end < length; end += block) step(s, s->prefill, text, end - 1);
  text[length] = step(s, s->prefill, text, length - 1);
  double prefilled = now();

  for (int i = 0; i < count; i++) {
    int position = length + i;
    if (i > 0) text[position] = step(s, s->decode, text, position - 1);
    if (prints) printf("%d\n", text[position]);
    fflush(stdout);
  }
  if (prints && count > 1)
    fprintf(stderr, "first token in %.0f ms, then %.1f tokens a second\n",
            1e3 * (prefilled - started), (count - 1) / (now() - prefilled));
}

int main(int argc, char **argv) {
  if (argc < 6) {
    fputs("usage: generate PREFILL.mexe DECODE.mexe CHECKPOINT COUNT TOKEN...\n", stderr);
    return 2;
  }
  meshc_hosts_config config = MESHC_HOSTS_CONFIG_INIT; /* Those of mpirun, or this one alone. */
  meshc_hosts *hosts;
  check(meshc_hosts_join(&config, &hosts));
  server s = load_programs(hosts, argv[1], argv[2]);

  int length = argc - 5, context = (int)dimension(s.decode, "cache", 1);
  if (length >= context) FAIL("the prompt has %d tokens, but the context is %d", length, context);
  int count = parse_number("COUNT", argv[4], 1, context - length);
  int32_t *text = allocate(context, sizeof *text);
  for (int i = 0; i < length; i++)
    text[i] = parse_number("a token", argv[5 + i], 0, dimension(s.decode, "wte", 0) - 1);

  const char *checkpoint = argv[3];
  check(meshc_arguments_load(s.decode, &checkpoint, 1, "params", s.arguments));
  clear_cache(&s);
  generate(&s, text, length, count, meshc_hosts_rank(hosts) == 0);

  free(text);
  destroy_buffers(s.arguments, s.num_arguments * s.num_devices);
  destroy_buffers(s.results, s.num_results * s.num_devices);
  free(s.arguments);
  free(s.results);
  meshc_executable_destroy(s.prefill);
  meshc_executable_destroy(s.decode);
  meshc_client_destroy(s.client);
  meshc_hosts_destroy(hosts);
  return 0;
}
