/* What the parts of the CPU backend share. */
#pragma once

#include <stdalign.h>

#include "runtime/executable.h"

/* A shared object in memory. */
typedef struct {
  void *handle;
} cpu_library;

/* Fails unless this machine can run code made for `target`. */
meshc_error *cpu_check_target(const Mexe__Target *target);
meshc_error *cpu_library_open(cpu_library *library, mexe_blob image);
void cpu_library_close(cpu_library *library);

/* How many meetings each device has come to, in this run or earlier ones. Every group and every
 * permutation counts apart, because inside a `shard_map` some devices may take a branch or a trip
 * that the others skip. */
typedef struct {
  _Atomic uint64_t *counts; /* To be freed. */
  size_t per_device;
} cpu_arrivals;

meshc_error *cpu_arrivals_create(const meshc_executable *exe, cpu_arrivals *out);
void cpu_arrivals_reset(const meshc_executable *exe, cpu_arrivals arrivals);

/* Takes part in a collective, and returns when this device's output is complete and its input is no
 * longer needed. */
meshc_error *cpu_run_collective(const device_run *run, const Mexe__Collective *collective,
                                cpu_arrivals arrivals);

/* A device's room for working with other hosts, which suits any collective. Like NCCL's buffers, it
 * lies outside the plan. */
typedef struct {
  char *bytes;
  host_transfer *transfers;
  int *leaders, *hosts;
  const char **sources;
} cpu_staging;

/* Destroy it even if this fails. */
meshc_error *cpu_staging_create(int num_devices, int num_hosts, cpu_staging *out);
void cpu_staging_destroy(cpu_staging *staging);
cpu_staging cpu_staging_of(const device_run *run);

/* Copies with the help of any idle cores. */
void cpu_copy(const device_run *run, void *to, const void *from, size_t size);

enum { CPU_REDUCE_BLOCK = 1024 };

/* The running totals of a block of elements, in a type at least as wide as theirs. */
typedef struct {
  alignas(64) char bytes[CPU_REDUCE_BLOCK * sizeof(uint64_t)];
} cpu_totals;

typedef struct {
  void (*start)(cpu_totals *totals, const void *elements, int count);
  void (*combine[4])(cpu_totals *totals, const void *elements, int count); /* By reduction. */
  void (*finish)(const cpu_totals *totals, void *elements, int count);
} cpu_reducer;

const cpu_reducer *cpu_reducer_for(dtype type);
