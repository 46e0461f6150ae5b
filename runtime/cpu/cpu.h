/* What the parts of the CPU backend share. */
#pragma once

#include <stdalign.h>

#include "runtime/executable.h"

/* A shared object in memory. Start one as `(cpu_library){.descriptor = -1}`. */
typedef struct {
  int descriptor;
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

/* Takes part in a collective, and returns when this device's output is complete and its input is no
 * longer needed. */
void cpu_run_collective(const device_run *run, const Mexe__Collective *collective,
                        cpu_arrivals arrivals);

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
