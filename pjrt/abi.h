/* The part of the PJRT C API that the plugin implements, as of version 0.67. Each function takes
 * one struct, and many of those have the same form, so they are declared by form. A PJRT error is a
 * meshc_error. Callers do not zero a struct, and may be older than its last fields. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#include "meshc/error.h"

/* Callers use some later slots without looking at the version or the table's size, so the table
 * goes on past what it declares. */
enum { PJRT_MAJOR = 0, PJRT_MINOR = 67, PJRT_DECLARED_SLOTS = 112, PJRT_NUM_SLOTS = 256 };

#define PJRT_HEADER   \
  size_t struct_size; \
  void *extension

#define PJRT_HAS(args, field) \
  ((args)->struct_size >= offsetof(__typeof__(*(args)), field) + sizeof((args)->field))

/* The extension through which the devices of a topology have kinds of memory. */
enum { PJRT_MEMORY_DESCRIPTIONS = 6 };

typedef struct {
  size_t struct_size;
  int type;
  void *next;
  void *list_memories, *describe_memory;
} pjrt_memory_extension;

typedef struct {
  PJRT_HEADER;
  struct {
    PJRT_HEADER;
    int major, minor;
  } version;
  void *slots[PJRT_NUM_SLOTS];
} pjrt_api;

enum {
  PJRT_INVALID_ARGUMENT = 3,
  PJRT_DEADLINE_EXCEEDED = 4,
  PJRT_RESOURCE_EXHAUSTED = 8,
  PJRT_UNIMPLEMENTED = 12,
  PJRT_INTERNAL = 13,
  PJRT_UNAVAILABLE = 14,
};

typedef enum { PJRT_STRING, PJRT_INT64, PJRT_INT64_LIST, PJRT_FLOAT, PJRT_BOOL } pjrt_value_type;

typedef struct {
  PJRT_HEADER;
  const char *name;
  size_t name_size;
  pjrt_value_type type;
  union {
    const char *string;
    int64_t integer;
    const int64_t *integers;
    float real;
    bool flag;
  };
  size_t size;
} pjrt_value;

/* A question about one object, whose answer may be a list or a string of `count` items. */
typedef struct {
  PJRT_HEADER;
  void *object;
  union {
    bool flag;
    int integer;
    size_t size;
    void *pointer;
    const void *items;
  };
  size_t count;
} pjrt_query;

typedef struct {
  PJRT_HEADER;
  void *object;
  size_t count;
  const void *items, *item_sizes; /* Only some have the second. */
} pjrt_counted_query;

/* A pjrt_query with one more answer: which memory is the default, or the number of a kind. */
typedef struct {
  pjrt_query query;
  union {
    size_t index;
    int id;
  };
} pjrt_longer_query;

typedef struct {
  PJRT_HEADER;
  const pjrt_value *values;
  size_t count;
} pjrt_plugin_attributes;

typedef struct {
  PJRT_HEADER;
  void *object;
  const char *bytes;
  size_t size;
  void *owner;
  void (*release)(void *owner);
} pjrt_serialize;

typedef struct {
  PJRT_HEADER;
  void *client;
  int id;
  void *device;
} pjrt_lookup;

typedef struct {
  PJRT_HEADER;
  void *client;
  int num_replicas, num_partitions;
  size_t size;
  int *devices;
} pjrt_default_assignment;

typedef void pjrt_ready_fn(meshc_error *error, void *context); /* It takes the error over. */

typedef struct {
  PJRT_HEADER;
  void *event;
  pjrt_ready_fn *callback;
  void *context;
} pjrt_on_ready;

typedef meshc_error *pjrt_make_error_fn(int code, const char *message, size_t size);

typedef struct {
  PJRT_HEADER;
  const char *key;
  size_t key_size;
  int timeout_in_ms;
  pjrt_make_error_fn **make_error;
  void *context;
  char *value;
  size_t value_size;
  void (*release)(char *value);
} pjrt_get;

typedef struct {
  PJRT_HEADER;
  const char *key;
  size_t key_size;
  const char *value;
  size_t value_size;
  pjrt_make_error_fn **make_error;
  void *context;
} pjrt_put;

typedef struct {
  PJRT_HEADER;
  const pjrt_value *options;
  size_t num_options;
  meshc_error *(*get)(pjrt_get *);
  void *get_context;
  meshc_error *(*put)(pjrt_put *);
  void *put_context;
  void *client;
} pjrt_create_client;

typedef struct {
  PJRT_HEADER;
  const char *name;
  size_t name_size;
  const pjrt_value *options;
  size_t num_options;
  void *topology;
} pjrt_create_topology;

typedef struct {
  int64_t value;
  bool is_set;
} pjrt_statistic;

typedef struct {
  PJRT_HEADER;
  void *device;
  int64_t bytes_in_use;
  pjrt_statistic peak_bytes_in_use, num_allocations, largest_allocation, bytes_limit,
      bytes_reserved, peak_bytes_reserved, bytes_reservable_limit, largest_free_block, pool_bytes,
      peak_pool_bytes;
} pjrt_memory_stats;

typedef struct {
  PJRT_HEADER;
  char *code;
  size_t code_size;
  const char *format;
  size_t format_size;
} pjrt_code;

typedef struct {
  PJRT_HEADER;
  void *compiler; /* A client, or a topology. */
  const pjrt_code *code;
  const char *options;
  size_t options_size;
  void *loaded;     /* From a client. For a topology, this is a client that we do not need. */
  void *executable; /* From a topology. */
} pjrt_compile;

typedef struct {
  PJRT_HEADER;
  void *client;
  const char *bytes;
  size_t size;
  void *loaded;
  const char *options;
  size_t options_size;
} pjrt_deserialize;

typedef struct {
  PJRT_HEADER;
  void *executable;
  int64_t code_bytes, argument_bytes, output_bytes, alias_bytes, temp_bytes;
  int64_t host_code_bytes, host_argument_bytes, host_output_bytes, host_alias_bytes,
      host_temp_bytes;
  int64_t peak_bytes, total_bytes;
} pjrt_compiled_memory;

typedef struct {
  PJRT_HEADER;
  void *send_callbacks, *receive_callbacks;
  size_t num_sends, num_receives;
  int launch_id;
  const int64_t *kept_arguments; /* They must not be donated. */
  size_t num_kept_arguments;
} pjrt_execute_options;

typedef struct {
  PJRT_HEADER;
  void *loaded;
  const pjrt_execute_options *options;
  struct pjrt_buffer *const *const *arguments; /* By device, like the next two lists. */
  size_t num_devices, num_arguments;
  struct pjrt_buffer **const *results;
  struct pjrt_event **events;
  void *device;
} pjrt_execute;

typedef struct {
  PJRT_HEADER;
  struct {
    size_t inner_size;
    void *inner_extension;
    const int64_t *items; /* Dimensions from minor to major, or else strides in bytes. */
    size_t count;
    const int64_t *tile_dims;
    const size_t *tile_ranks;
    size_t num_tiles;
  };
  int has_strides;
} pjrt_layout;

typedef struct {
  PJRT_HEADER;
  void *buffer;
  pjrt_layout layout;
} pjrt_buffer_layout;

typedef struct {
  PJRT_HEADER;
  void *client;
  const char *data;
  int type;
  const int64_t *dims;
  size_t rank;
  const int64_t *strides; /* In bytes. */
  size_t num_strides;
  int semantics;
  void *device, *memory;
  const pjrt_layout *device_layout;
  struct pjrt_event *done_with_data;
  struct pjrt_buffer *buffer;
} pjrt_from_host;

typedef struct {
  PJRT_HEADER;
  void *buffer;
  const pjrt_layout *layout;
  char *data; /* NULL asks for the size. */
  size_t size;
  struct pjrt_event *done;
} pjrt_to_host;

typedef struct {
  PJRT_HEADER;
  void *buffer, *destination;
  struct pjrt_buffer *copy;
} pjrt_copy;
