/* What this machine has. */
#pragma once

#include "target/target.h"

/* Describes the CPU target called `name`; false if there is none. */
bool target_host_cpu(arena *a, const char *name, target *out);

typedef struct {
  char name[128];
  size_t memory_bytes;
  int major, minor, multiprocessors;
} target_gpu;

/* Asks the CUDA driver about its first device. */
meshc_error *target_host_gpu(target_gpu *out);
