/* The runtime's C API: load an executable onto a client's devices, and run it on buffers that stay
 * there between runs. It needs neither the compiler nor LLVM.
 *
 * On success the caller owns `*out`; on failure `*out` is NULL and the caller frees the error.
 * Every destroy function accepts NULL. A client must outlive its executables and buffers. Any
 * thread may call any function, and the runs of one client take turns; a buffer must not be
 * touched while a run is using it. */
#ifndef MESHC_RUNTIME_H
#define MESHC_RUNTIME_H

#include <stddef.h>
#include <stdint.h>

#include "meshc/error.h"

#ifdef __cplusplus
extern "C" {
#endif

/* ---- Clients: a set of devices, numbered from 0, and the arena that their executables share. */

typedef struct meshc_client meshc_client;

typedef enum meshc_platform { MESHC_PLATFORM_CPU = 0, MESHC_PLATFORM_CUDA = 1 } meshc_platform;

/* Start one as MESHC_CLIENT_CONFIG_INIT. Later releases add fields at the end, and 0 always asks
 * for the default. */
typedef struct meshc_client_config {
  size_t struct_size;
  meshc_platform platform;
  int num_devices;        /* Default: 1. */
  int num_cores;          /* How many CPU devices share. Default: all that the process may use. */
  double timeout_seconds; /* The longest that a wait for a GPU may last. Default: 600. */
} meshc_client_config;

#define MESHC_CLIENT_CONFIG_INIT {sizeof(meshc_client_config), MESHC_PLATFORM_CPU, 0, 0, 0}

/* Sets the platform and the number of devices to those that an executable's image needs. */
MESHC_API meshc_error *meshc_client_config_match(meshc_client_config *config, const void *image,
                                                 size_t image_size);

MESHC_API meshc_error *meshc_client_create(const meshc_client_config *config, meshc_client **out);
MESHC_API int meshc_client_num_devices(const meshc_client *client);

/* Measures the memory of a GPU that is in use outside any plan: the context, code, libraries and
 * other processes. This is what the compiler's reserve has to cover. It is 0 on a CPU. */
MESHC_API meshc_error *meshc_client_measure_reserve(meshc_client *client, int device,
                                                    uint64_t *bytes);
MESHC_API void meshc_client_destroy(meshc_client *client);

/* ---- Buffers: memory on one device, usually one shard of a tensor. */

typedef struct meshc_buffer meshc_buffer;

/* Its contents are undefined at first. */
MESHC_API meshc_error *meshc_buffer_create(meshc_client *client, int device, size_t size,
                                           meshc_buffer **out);
MESHC_API int meshc_buffer_device(const meshc_buffer *buffer);
MESHC_API size_t meshc_buffer_size(const meshc_buffer *buffer);

/* Both return when the copy is complete. */
MESHC_API meshc_error *meshc_buffer_write(meshc_buffer *buffer, size_t offset, const void *data,
                                          size_t size);
MESHC_API meshc_error *meshc_buffer_read(const meshc_buffer *buffer, size_t offset, void *data,
                                         size_t size);
MESHC_API void meshc_buffer_destroy(meshc_buffer *buffer);

/* ---- Executables. An executable is code: trust it as you would a shared library. */

typedef struct meshc_executable meshc_executable;

/* Loads the contents of a .mexe file onto the first of the client's devices, and takes all the
 * temporary memory that it will ever need. `image` is read only during the call. */
MESHC_API meshc_error *meshc_executable_load(meshc_client *client, const void *image,
                                             size_t image_size, meshc_executable **out);
MESHC_API meshc_error *meshc_executable_load_file(meshc_client *client, const char *path,
                                                  meshc_executable **out);

/* Borrowed, like all that describes an executable: valid until it is destroyed. */
MESHC_API const char *meshc_executable_name(const meshc_executable *executable);
MESHC_API int meshc_executable_num_devices(const meshc_executable *executable);

/* Runs one step and waits for it. Both arrays hold a buffer for each tensor and device, that of
 * tensor t on device d at [t * num_devices + d].
 *
 * A NULL slot of `results` gets a new buffer, which the caller owns, and any other is overwritten.
 * The slots of a result that aliases an argument must be NULL: that argument is donated, and its
 * buffers move there, leaving NULL in `arguments`.
 *
 * On failure no buffer moves, but the contents of results and donated arguments are undefined, and
 * the caller owns whatever is in `results`. After MESHC_DEVICE_FAILURE, make a new client. */
MESHC_API meshc_error *meshc_executable_run(meshc_executable *executable, meshc_buffer **arguments,
                                            meshc_buffer **results);

/* Buffers belong to the caller and stay valid. */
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

/* The index along `dim` at which a device's shard begins. */
MESHC_API int64_t meshc_tensor_shard_start(const meshc_tensor *tensor, int device, int dim);

/* The index of the result that reuses this argument, or of the argument that this result reuses;
 * -1 if there is none. */
MESHC_API int meshc_tensor_alias(const meshc_tensor *tensor);

/* Copy a whole tensor, dense and row-major in `size` bytes, to or from its shards, of which there
 * is one for each device. Writing gives NULL slots new buffers, which the caller owns even on
 * failure; so do the functions further down that fill arguments. */
MESHC_API meshc_error *meshc_tensor_write(const meshc_tensor *tensor, const void *data, size_t size,
                                          meshc_buffer **shards);
MESHC_API meshc_error *meshc_tensor_read(const meshc_tensor *tensor, meshc_buffer *const *shards,
                                         void *data, size_t size);

/* Writes one element of the tensor's type as a decimal number, cut to fit as by snprintf. */
MESHC_API void meshc_tensor_format_element(const meshc_tensor *tensor, const void *element,
                                           char *chars, size_t size);

/* ---- All arguments or results at once, in arrays laid out as for meshc_executable_run. Files are
 * safetensors with global shapes, and "-" is the standard input or output. */

/* Sets the arguments that the file has, which must be at least one. A tensor may be called "arg3",
 * by the argument's own name, or "out5" after the result that aliases it. */
MESHC_API meshc_error *meshc_arguments_load(const meshc_executable *executable, const char *path,
                                            meshc_buffer **arguments);

/* Gives random values, which do not depend on the mesh, to the arguments that have no buffers yet.
 * They are small and positive, so as to be valid weights, variances and indices alike. */
MESHC_API meshc_error *meshc_arguments_randomize(const meshc_executable *executable, uint64_t seed,
                                                 meshc_buffer **arguments);

/* Writes "out0", "out1"... The file appears whole or not at all. */
MESHC_API meshc_error *meshc_results_save(const meshc_executable *executable,
                                          meshc_buffer *const *results, const char *path);

#ifdef __cplusplus
}
#endif
#endif
