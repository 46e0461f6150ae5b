/* Shard geometry: which device holds which elements of a tensor. Splitting n elements k ways gives
 * shards of ceil(n / k), and what lies past n is padding. Elements are numbered in row-major order,
 * globally within the tensor and locally within a shard. */
#pragma once

#include <stdint.h>

/* Device d is at (d / stride) % size along it. */
typedef struct {
  int stride, size;
} shard_axis;

/* Major first. A position along the list is the mixed-radix number of the positions along each. */
typedef struct {
  const shard_axis *at;
  int count;
} shard_axes;

int shard_axes_size(shard_axes axes);
int shard_position(shard_axes axes, int device);

/* The device at `position` that differs from `device` only along `axes`. */
int shard_peer(shard_axes axes, int device, int position);

typedef struct {
  int rank;
  const int64_t *dims, *shard_dims;
  const shard_axes *split; /* One a dimension. */
} shard_layout;

int64_t shard_count_elements(const int64_t *dims, int rank);

enum { SHARD_PADDING = -1 };

/* Elements that are consecutive both in the tensor and in one device's shard. */
typedef struct {
  int device;
  int64_t local;
  int64_t global; /* Or SHARD_PADDING. */
  int64_t count;
} shard_run;

/* The run that starts at an element. Of several replicas, the first device's is given. */
shard_run shard_run_at_local(const shard_layout *layout, int device, int64_t local);
shard_run shard_run_at_global(const shard_layout *layout, int64_t global);
