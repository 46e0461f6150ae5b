/* The runtime's C API: load an executable onto a client's devices, and run it on buffers that stay
 * there between runs. It needs neither the compiler nor LLVM.
 *
 * On success the caller owns `*out`; on failure `*out` is NULL and the caller frees the error.
 * Every destroy function accepts NULL. A client must outlive its executables, buffers and events.
 * Any thread may call any function, on any object that no other thread is destroying.
 *
 * Start a struct that has a `struct_size` as its _INIT macro. Later releases add fields at the end,
 * and 0 always asks for the default. */
#ifndef MESHC_RUNTIME_H
#define MESHC_RUNTIME_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#include "meshc/error.h"

#ifdef __cplusplus
extern "C" {
#define MESHC_SIZED(type) meshc_sized<type>()
extern "C++" template <class T>
inline T meshc_sized() {
  T value = T();
  value.struct_size = sizeof value;
  return value;
}
#else
#define MESHC_SIZED(type) {.struct_size = sizeof(type)}
#endif

/* ---- Hosts: the processes that share one mesh. Each has a rank, from 0, and an equal share of
 * the mesh's devices. All must make the calls marked "on every host", in the same order. */

typedef struct meshc_hosts meshc_hosts;

typedef struct meshc_hosts_config {
  size_t struct_size;
  double timeout_seconds; /* The longest that a wait for another host may last. Default: 600. */

  /* A key-value store that all hosts see. It is used only while joining, and each key is put once.
   * `get` waits for its key, and copies the value with its NUL. Without a store the hosts are those
   * that mpirun or srun started or, if neither did, this one alone. */
  meshc_error *(*put)(void *context, const char *key, const char *value);
  meshc_error *(*get)(void *context, const char *key, double timeout_seconds, char *value,
                      size_t capacity);
  void *context;

  /* These go with a store. */
  int rank, num_hosts;
  const char *key_prefix; /* Give each attempt its own. Default: "meshc". */
  const char *address;    /* To listen on and be reached at. Default: all, by the machine's name. */
} meshc_hosts_config;

#define MESHC_HOSTS_CONFIG_INIT MESHC_SIZED(meshc_hosts_config)

/* On every host. The result serves one client at a time, which it must outlive. */
MESHC_API meshc_error *meshc_hosts_join(const meshc_hosts_config *config, meshc_hosts **out);
MESHC_API int meshc_hosts_rank(const meshc_hosts *hosts);
MESHC_API int meshc_hosts_count(const meshc_hosts *hosts);

/* To other hosts so far, not counting what NCCL has carried. */
MESHC_API uint64_t meshc_hosts_bytes_sent(const meshc_hosts *hosts);

/* Tells the others why this host cannot go on: the first line of `cause`, which is borrowed. All
 * waits for hosts then fail with it, here and there, and the hosts can only be destroyed. */
MESHC_API void meshc_hosts_abort(meshc_hosts *hosts, const meshc_error *cause);

/* On every host, once its launches are done. Waits for the others to leave too, unless one has
 * failed. It is for a process that will exit with its client alive: whatever needs another host
 * fails from then on. Destroying the hosts leaves them first. */
MESHC_API void meshc_hosts_leave(meshc_hosts *hosts);
MESHC_API void meshc_hosts_destroy(meshc_hosts *hosts);

/* ---- Clients: this host's devices, numbered from 0, and the arenas that executables share. */

typedef struct meshc_client meshc_client;

typedef enum meshc_platform { MESHC_PLATFORM_CPU = 0, MESHC_PLATFORM_CUDA = 1 } meshc_platform;

/* Each device has two memories, which are counted and limited apart: its own, and pinned memory of
 * the host's, which its programs copy to and from while they run. CPU devices have both too. */
typedef enum meshc_memory { MESHC_MEMORY_DEVICE = 0, MESHC_MEMORY_PINNED_HOST = 1 } meshc_memory;

typedef struct meshc_client_config {
  size_t struct_size;
  meshc_platform platform;
  int num_devices; /* On this host. Default: 1. */
  int num_cores;   /* For CPU devices to share. Default: this host's share of the machine's. */
  /* The longest that a wait for a device or a host may last. Default: the hosts', or else 600. */
  double timeout_seconds;
  meshc_hosts *hosts;    /* Default: this one alone. */
  uint64_t memory_limit; /* The most bytes to hold on each device. Default: all that it has. */
  const int *gpus;       /* Each device's CUDA ordinal. Default: hosts on a machine take turns. */
  bool avoid_graphs;     /* Never replay a step as a CUDA graph. */
  /* The most pinned host memory to hold for each device. Default: all that can be had. */
  uint64_t host_memory_limit;
} meshc_client_config;

#define MESHC_CLIENT_CONFIG_INIT MESHC_SIZED(meshc_client_config)

/* Sets the platform and the number of devices to those that an executable's image needs, on each of
 * the config's hosts. */
MESHC_API meshc_error *meshc_client_config_match(meshc_client_config *config, const void *image,
                                                 size_t image_size);

/* How many GPUs this process can see: 0 if it has no driver. */
MESHC_API int meshc_count_gpus(void);

MESHC_API meshc_error *meshc_client_create(const meshc_client_config *config, meshc_client **out);
MESHC_API int meshc_client_num_devices(const meshc_client *client);

/* "NVIDIA H100 80GB HBM3" or "cpu". Borrowed from the client. NULL if there is no such device. */
MESHC_API const char *meshc_client_device_name(const meshc_client *client, int device);

/* On every host. Lowers `*value` to the least that any host gives, as of their free memory. */
MESHC_API meshc_error *meshc_client_find_least(meshc_client *client, uint64_t *value);

/* One of a device's memories, in bytes. */
typedef struct meshc_memory_stats {
  size_t struct_size;
  uint64_t total_bytes;    /* Of the machine's own memory, each device counts an equal share. */
  uint64_t buffer_bytes;   /* In the caller's buffers, other than wrapped ones. */
  uint64_t constant_bytes; /* Of the executables loaded. */
  uint64_t arena_bytes;    /* What the most demanding of them needs for temporaries. */
  uint64_t peak_bytes;     /* The most that those three have come to. */
  /* In use on a GPU outside the client: the context, code, libraries and other processes. This is
   * what the compiler's reserve has to cover. */
  uint64_t reserve_bytes;
  /* Left for new buffers, such as a cache. Running takes nothing more than its results' buffers. */
  uint64_t free_bytes;
} meshc_memory_stats;

#define MESHC_MEMORY_STATS_INIT MESHC_SIZED(meshc_memory_stats)

MESHC_API meshc_error *meshc_client_memory_stats(meshc_client *client, int device,
                                                 meshc_memory memory, meshc_memory_stats *stats);

/* Waits for the launches so far, and frees the arenas in one memory, so that buffers can have their
 * room. A later launch takes and keeps the arena that it needs, or fails with MESHC_OUT_OF_MEMORY.
 */
MESHC_API meshc_error *meshc_client_release_arenas(meshc_client *client, meshc_memory memory);

MESHC_API void meshc_client_destroy(meshc_client *client);

/* ---- Buffers: bytes in one of a device's memories, usually one shard of a tensor. */

typedef struct meshc_buffer meshc_buffer;

/* Its contents are undefined at first. */
MESHC_API meshc_error *meshc_buffer_create(meshc_client *client, int device, meshc_memory memory,
                                           size_t size, meshc_buffer **out);

/* A buffer over the caller's own memory, which must stay until the launches that use it are done
 * and must not overlap another buffer that they write. Device memory is aligned to 64 bytes on a
 * CPU; on a GPU it is aligned to 256, and belongs to the device's primary context. Host memory for
 * a GPU must have been pinned through CUDA. */
MESHC_API meshc_error *meshc_buffer_wrap(meshc_client *client, int device, meshc_memory memory,
                                         void *address, size_t size, meshc_buffer **out);
MESHC_API int meshc_buffer_device(const meshc_buffer *buffer);
MESHC_API meshc_memory meshc_buffer_memory(const meshc_buffer *buffer);
MESHC_API size_t meshc_buffer_size(const meshc_buffer *buffer);

/* In its memory. The host may follow one that is in its own, while no launch is using the buffer.
 */
MESHC_API void *meshc_buffer_address(const meshc_buffer *buffer);

/* Both first wait for the launches that are in their way, and return when the copy is complete. */
MESHC_API meshc_error *meshc_buffer_write(meshc_buffer *buffer, size_t offset, const void *data,
                                          size_t size);
MESHC_API meshc_error *meshc_buffer_read(const meshc_buffer *buffer, size_t offset, void *data,
                                         size_t size);

/* Does not wait: the memory goes when the launches that use it are done. */
MESHC_API void meshc_buffer_destroy(meshc_buffer *buffer);

/* ---- Executables. An executable is code: trust it as you would a shared library. */

typedef struct meshc_executable meshc_executable;

/* On every host. Loads the contents of a .mexe file onto the first of the client's devices, and
 * takes all the temporary memory that it will ever need. `image` is read only during the call. It
 * fails on all hosts if it does on one, or if their images differ; those that were compiled with
 * the option "replicas" may differ in all but their collectives. */
MESHC_API meshc_error *meshc_executable_load(meshc_client *client, const void *image,
                                             size_t image_size, meshc_executable **out);
MESHC_API meshc_error *meshc_executable_load_file(meshc_client *client, const char *path,
                                                  meshc_executable **out);

/* The same, on chosen devices: one for each of the mesh's, in its order. With n in each client,
 * device d of rank r is numbered r * n + d. Either every host has an equal share of them, and gives
 * the same list; or this one has all, and then no other takes part in anything that the executable
 * does. Any other list is refused at once, on this host alone. */
MESHC_API meshc_error *meshc_executable_load_on(meshc_client *client, const void *image,
                                                size_t image_size, const int *devices,
                                                int num_devices, meshc_executable **out);

/* Reads an image without loading it. The result describes the executable and its tensors, as if one
 * host had all its devices. Whatever needs a device refuses it. */
MESHC_API meshc_error *meshc_executable_inspect(const void *image, size_t image_size,
                                                meshc_executable **out);

/* Borrowed, like all that describes an executable: valid until it is destroyed. */
MESHC_API const char *meshc_executable_name(const meshc_executable *executable);

/* On this host. Wherever a device goes with an executable or its tensors, it is numbered among
 * these: from 0, in the order of the mesh. */
MESHC_API int meshc_executable_num_devices(const meshc_executable *executable);

/* The client's number for one, which is the same unless they were chosen; -1 if there is none. */
MESHC_API int meshc_executable_device(const meshc_executable *executable, int device);

/* An integer at the top level of the JSON report, such as "peak_bytes" or "flops"; or "code_bytes",
 * the size of the kernels. It is 0 for any other name. */
MESHC_API uint64_t meshc_executable_figure(const meshc_executable *executable, const char *name);

/* Waits for its launches. Buffers belong to the caller and stay valid. */
MESHC_API void meshc_executable_destroy(meshc_executable *executable);

/* ---- Tensors: the description of an argument or a result. */

typedef struct meshc_tensor meshc_tensor;

MESHC_API int meshc_executable_num_arguments(const meshc_executable *executable);
MESHC_API int meshc_executable_num_results(const meshc_executable *executable);

/* NULL if there is no such index. */
MESHC_API const meshc_tensor *meshc_executable_argument(const meshc_executable *executable,
                                                        int index);
MESHC_API const meshc_tensor *meshc_executable_result(const meshc_executable *executable,
                                                      int index);

/* The index of the argument with this name, or -1. An argument called "params['h'][0]['w']" also
 * answers to "arg3", to "out5" after the result that aliases it and, unless another argument would
 * too, to "params.h.0.w" and "h.0.w". */
MESHC_API int meshc_executable_find_argument(const meshc_executable *executable, const char *name);

/* Its name in the program or, lacking one, "arg0", "out0" and so on. */
MESHC_API const char *meshc_tensor_name(const meshc_tensor *tensor);

/* The element type as HLO spells it: "f32", "bf16", "s32", "pred"... */
MESHC_API const char *meshc_tensor_type(const meshc_tensor *tensor);
MESHC_API int meshc_tensor_rank(const meshc_tensor *tensor);
MESHC_API const int64_t *meshc_tensor_dims(const meshc_tensor *tensor);

/* Every device's shard has this shape, dense and row-major. Where a dimension does not divide
 * evenly, whatever lies past its end is padding. */
MESHC_API const int64_t *meshc_tensor_shard_dims(const meshc_tensor *tensor);
MESHC_API size_t meshc_tensor_shard_size(const meshc_tensor *tensor); /* In bytes. */

/* Where its shards must lie. A run never moves an argument: see meshc_buffer_copy. */
MESHC_API meshc_memory meshc_tensor_memory(const meshc_tensor *tensor);

/* The index along `dim` at which a device's shard begins. */
MESHC_API int64_t meshc_tensor_shard_start(const meshc_tensor *tensor, int device, int dim);

/* Whether the two, which may be of different executables, can use the same buffers. */
MESHC_API bool meshc_tensor_matches(const meshc_tensor *tensor, const meshc_tensor *other);

/* The index of the result that reuses this argument, or of the argument that this result reuses;
 * -1 if there is none. */
MESHC_API int meshc_tensor_alias(const meshc_tensor *tensor);

/* Copy a whole tensor, dense and row-major in `size` bytes, to or from its shards, of which there
 * is one for each device. Writing gives NULL slots new buffers, which the caller owns even on
 * failure; so do the functions further down that fill arguments. Read on every host, if the tensor
 * is split between hosts. */
MESHC_API meshc_error *meshc_tensor_write(const meshc_tensor *tensor, const void *data, size_t size,
                                          meshc_buffer **shards);
MESHC_API meshc_error *meshc_tensor_read(const meshc_tensor *tensor, meshc_buffer *const *shards,
                                         void *data, size_t size);

/* Writes one element of the tensor's type as a decimal number, cut to fit as by snprintf. */
MESHC_API void meshc_tensor_format_element(const meshc_tensor *tensor, const void *element,
                                           char *chars, size_t size);

/* ---- Running. The launches of one client take effect in the order in which they were made. */

/* On every host. Runs one step and waits for it. Both arrays hold a buffer for each tensor and
 * device, that of tensor t on device d at [t * num_devices + d].
 *
 * A NULL slot of `results` gets a new buffer, which the caller owns, and any other is overwritten.
 * The slots of a result that aliases an argument must be NULL: that argument is donated, and its
 * buffers move there, leaving NULL in `arguments`.
 *
 * On failure no buffer moves, and the caller owns whatever is in `results`. If the step had begun,
 * its results and donated arguments are spoilt: they cannot be read or be arguments until they are
 * written again. After MESHC_DEVICE_FAILURE, make a new client, with new hosts. */
MESHC_API meshc_error *meshc_executable_run(meshc_executable *executable, meshc_buffer **arguments,
                                            meshc_buffer **results);

typedef struct meshc_event meshc_event;
typedef struct meshc_profile meshc_profile;

typedef struct meshc_launch_config {
  size_t struct_size;
  /* A CUstream for each device. The step comes after the work that is on them, and before any that
   * is added later; so the launch returns only once the step is queued on the GPUs. */
  void *const *streams;
  meshc_profile *profile; /* Records the step. It must be this executable's. */
} meshc_launch_config;

#define MESHC_LAUNCH_CONFIG_INIT MESHC_SIZED(meshc_launch_config)

/* As meshc_executable_run, but returns before the step is done, unless 64 are pending already.
 * Donated buffers move at once, the arrays are not kept, and the results may go straight into
 * another launch. `config` may be NULL, and so may `done` if nobody will wait. */
MESHC_API meshc_error *meshc_executable_launch(meshc_executable *executable,
                                               meshc_buffer **arguments, meshc_buffer **results,
                                               const meshc_launch_config *config,
                                               meshc_event **done);

MESHC_API bool meshc_event_is_ready(const meshc_event *event);

/* Returns the step's error, or MESHC_NOT_READY if it is still going after `timeout_seconds`. The
 * default, 0, is twice the client's timeout, so that the step's own waits run out first. */
MESHC_API meshc_error *meshc_event_wait(meshc_event *event, double timeout_seconds);

/* Has `callback` called when the step is done: at once, or else on a thread of the client, where it
 * must not destroy the client. `error` is borrowed. An event takes one callback. */
typedef void meshc_event_fn(void *context, const meshc_error *error);
MESHC_API void meshc_event_on_ready(meshc_event *event, meshc_event_fn *callback, void *context);

/* The step goes on, and its callback is still called. */
MESHC_API void meshc_event_destroy(meshc_event *event);

/* Returns at once, and copies in turn with the launches. The buffers have one size, and may be on
 * different devices and in different memories. `done` may be NULL. */
MESHC_API meshc_error *meshc_buffer_copy(meshc_buffer *from, meshc_buffer *to, meshc_event **done);

/* ---- Custom calls: the caller's own code, run as an op of the program. */

/* Valid during the call. Later releases add fields at the end. */
typedef struct meshc_call {
  size_t struct_size;
  const char *target;
  const void *config; /* The op's backend_config. */
  size_t config_size;
  int device, num_devices; /* The executable's, on this host. */
  void *stream; /* The CUstream to queue work on, with its context current; NULL on a CPU. */
  /* The operands and then the results, tuples flattened, as this device has them: dense, row-major
   * and not overlapping any result. */
  int num_operands, num_results;
  const meshc_tensor *const *tensors;
  void *const *addresses;
} meshc_call;

/* For a handler that works on the host, with the `call` that it was given and on its thread. Each
 * copies this device's part of one of `tensors`, which must be `size` bytes, after the work that is
 * on the stream, and returns when that is complete. Only a result can be written. */
MESHC_API meshc_error *meshc_call_read(const meshc_call *call, int tensor, void *data, size_t size);
MESHC_API meshc_error *meshc_call_write(const meshc_call *call, int tensor, const void *data,
                                        size_t size);

/* It is called for all devices at once, each on its own thread, and must not load or run anything
 * on the client. An error (meshc_error_create) fails the step. */
typedef meshc_error *meshc_handler_fn(void *context, const meshc_call *call);

/* Executables that are loaded from now on use `call` for the custom calls with this target. They
 * must have been compiled with the option "custom-call". */
MESHC_API meshc_error *meshc_client_register_handler(meshc_client *client, const char *target,
                                                     meshc_handler_fn *call, void *context);

/* ---- Profiles: when each kernel, collective and transfer of some launches ran. Use one only
 * between them. */

/* On every host. `executable` must outlive it. */
MESHC_API meshc_error *meshc_profile_create(meshc_executable *executable, meshc_profile **out);

/* What the program's steps with one op and source line have cost. Later releases add fields. */
typedef struct meshc_cost {
  const char *op, *source_file; /* Either may be empty. */
  int source_line;
  double count, seconds, modelled_seconds; /* In one launch on one device, on average. */
} meshc_cost;

/* On this host, the costliest first. NULL once `index` is past the last. Borrowed: valid until the
 * next launch that records into `profile`. */
MESHC_API const meshc_cost *meshc_profile_cost(meshc_profile *profile, size_t index);

/* On every host. Rank 0 writes a trace of all devices, in the JSON form that Perfetto opens. */
MESHC_API meshc_error *meshc_profile_save(const meshc_profile *profile, const char *path);
MESHC_API void meshc_profile_destroy(meshc_profile *profile);

/* ---- All arguments or results at once, in arrays laid out as for meshc_executable_run. Files are
 * safetensors with global shapes, and "-" is the standard input or output. */

/* Sets the arguments that the files have, under any name that meshc_executable_find_argument knows.
 * Each device reads only its own shard. A path may also be a model.safetensors.index.json, or a
 * folder with one of those or a model.safetensors. Later files win, and each must have an argument.
 *
 * Unless `required` is NULL, it is an error if an argument whose name begins with it is then still
 * without buffers. */
MESHC_API meshc_error *meshc_arguments_load(const meshc_executable *executable,
                                            const char *const *paths, size_t num_paths,
                                            const char *required, meshc_buffer **arguments);

/* Gives random values, which do not depend on the mesh, to the arguments that have no buffers yet.
 * They are small and positive, so as to be valid weights, variances and indices alike. */
MESHC_API meshc_error *meshc_arguments_randomize(const meshc_executable *executable, uint64_t seed,
                                                 meshc_buffer **arguments);

/* On every host. Rank 0 writes "out0", "out1"... The file appears whole or not at all. */
MESHC_API meshc_error *meshc_results_save(const meshc_executable *executable,
                                          meshc_buffer *const *results, const char *path);

#ifdef __cplusplus
}
#endif
#endif
