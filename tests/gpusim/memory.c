/* Simulated device memory, GPUSIM_MEMORY_MIB on each device, and copies to and from it.
 *
 * Bytes are stored inverted, so pages that were never written cost nothing and read as 0xFF, which
 * is a NaN. Device addresses are not host addresses and are never reused. */
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>

#include "tests/gpusim/sim.h"

enum { ALIGNMENT = 256, FLIP = 0xFF, GUARD_BYTES = 16 * SIM_MIB };

static uint64_t next_address = UINT64_C(1) << 52;

static uint64_t total_memory(void) { return sim_setting("GPUSIM_MEMORY_MIB", 81559) * SIM_MIB; }

static int64_t rounded(uint64_t bytes) {
  return (int64_t)((bytes + ALIGNMENT - 1) / ALIGNMENT * ALIGNMENT);
}

bool sim_charge(sim_device *device, int64_t bytes) {
  if (bytes > 0 && device->used_bytes + bytes > total_memory()) return false;
  device->used_bytes += bytes;
  return true;
}

static int compare_address(const void *key, const void *element) {
  uint64_t address = *(const uint64_t *)key;
  const ptx_region *region = element;
  return address < region->base ? -1 : address - region->base >= region->size;
}

static ptx_region *find(const sim_device *device, uint64_t address) {
  if (!device->num_allocations) return NULL;
  return bsearch(&address, device->allocations, device->num_allocations, sizeof(ptx_region),
                 compare_address);
}

ptx_region sim_find_allocation(const void *device, uint64_t address) {
  const ptx_region *region = find(device, address);
  return region ? *region : (ptx_region){0};
}

static uint8_t *host_bytes(const sim_device *device, uint64_t address, size_t bytes) {
  const ptx_region *region = find(device, address);
  if (region && bytes <= region->base + region->size - address)
    return region->bytes + (address - region->base);
  sim_fail("%zu bytes at 0x%" PRIx64 " are not within an allocation of the device", bytes, address);
  return NULL;
}

static bool copy_flipped(uint8_t *to, const uint8_t *from, size_t bytes) {
  if (!to || !from) return false;
  for (size_t i = 0; i < bytes; i++) to[i] = from[i] ^ FLIP;
  return true;
}

bool sim_check_range(const sim_device *device, uint64_t address, size_t bytes) {
  return host_bytes(device, address, bytes);
}

bool sim_read(const sim_device *device, uint64_t address, void *to, size_t bytes) {
  return copy_flipped(to, host_bytes(device, address, bytes), bytes);
}

bool sim_write(const sim_device *device, uint64_t address, const void *from, size_t bytes) {
  return copy_flipped(host_bytes(device, address, bytes), from, bytes);
}

SIM_EXPORT __typeof__(cuDeviceTotalMem) cuDeviceTotalMem_v2
    __attribute__((alias("cuDeviceTotalMem")));

CUresult cuDeviceTotalMem(size_t *bytes, CUdevice device) {
  *bytes = total_memory();
  return cuDeviceGet(&device, device);
}

CUresult cuMemGetInfo(size_t *free_bytes, size_t *total_bytes) {
  SIM_LOCKED;
  SIM_REQUIRE(sim_current_device(), CUDA_ERROR_INVALID_VALUE);
  *total_bytes = total_memory();
  *free_bytes = total_memory() - sim_current_device()->used_bytes;
  return CUDA_SUCCESS;
}

CUresult cuMemAlloc(CUdeviceptr *address, size_t bytes) {
  SIM_LOCKED;
  sim_device *device = sim_current_device();
  SIM_REQUIRE(device && bytes > 0, CUDA_ERROR_INVALID_VALUE);
  if (!sim_charge(device, rounded(bytes))) return CUDA_ERROR_OUT_OF_MEMORY;
  void *memory =
      mmap(NULL, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
  ptx_region *all = reallocarray(device->allocations, device->num_allocations + 1, sizeof *all);
  if (memory == MAP_FAILED || !all) abort();
  all[device->num_allocations++] = (ptx_region){next_address, bytes, memory, FLIP, true};
  device->allocations = all;
  *address = next_address;
  next_address += rounded(bytes) + GUARD_BYTES;
  return CUDA_SUCCESS;
}

/* Takes effect at once, so queued work that still uses the memory faults. */
CUresult cuMemFree(CUdeviceptr address) {
  SIM_LOCKED;
  sim_device *device = sim_current_device();
  ptx_region *region = device ? find(device, address) : NULL;
  SIM_REQUIRE(region && region->base == address, CUDA_ERROR_INVALID_VALUE);
  munmap(region->bytes, region->size);
  sim_charge(device, -rounded(region->size));
  const ptx_region *last = &device->allocations[--device->num_allocations];
  memmove(region, region + 1, (last - region) * sizeof *region);
  return CUDA_SUCCESS;
}

typedef struct {
  sim_work work;
  uint64_t to, from; /* Without `from`, the source is `staged`. */
  size_t bytes;
  uint8_t staged[];
} transfer;

static bool run_transfer(sim_work *work) {
  transfer *t = (transfer *)work;
  if (!t->from) {
    sim_write(work->device, t->to, t->staged, t->bytes);
    return true;
  }
  const uint8_t *from = host_bytes(work->device, t->from, t->bytes);
  uint8_t *to = from ? host_bytes(work->device, t->to, t->bytes) : NULL;
  if (to) memcpy(to, from, t->bytes);
  return true;
}

static transfer *new_transfer(uint64_t to, uint64_t from, size_t bytes) {
  transfer *t = sim_new(sizeof *t + (from ? 0 : bytes));
  *t = (transfer){{run_transfer}, to, from, bytes};
  return t;
}

static CUresult enqueue_transfer(CUstream stream, transfer *t) {
  return sim_enqueue(stream, &t->work) ? CUDA_SUCCESS : CUDA_ERROR_INVALID_VALUE;
}

/* Host memory is pageable, so as on a GPU it is staged during the call. */
CUresult cuMemcpyHtoDAsync(CUdeviceptr to, const void *from, size_t bytes, CUstream stream) {
  SIM_LOCKED;
  transfer *t = new_transfer(to, 0, bytes);
  memcpy(t->staged, from, bytes);
  return enqueue_transfer(stream, t);
}

CUresult cuMemcpyDtoDAsync(CUdeviceptr to, CUdeviceptr from, size_t bytes, CUstream stream) {
  SIM_LOCKED;
  SIM_REQUIRE(from && !sim_overlap(to, bytes, from, bytes), CUDA_ERROR_INVALID_VALUE);
  return enqueue_transfer(stream, new_transfer(to, from, bytes));
}

CUresult cuMemsetD8Async(CUdeviceptr to, unsigned char value, size_t bytes, CUstream stream) {
  SIM_LOCKED;
  transfer *t = new_transfer(to, 0, bytes);
  memset(t->staged, value, bytes);
  return enqueue_transfer(stream, t);
}

/* A copy to pageable memory blocks until the stream is done, with no deadline. So the caller must
 * already have seen every collective ahead of it finish. */
CUresult cuMemcpyDtoHAsync(void *to, CUdeviceptr from, size_t bytes, CUstream stream) {
  SIM_LOCKED;
  SIM_REQUIRE(sim_current_device() && sim_drain(stream) == CUDA_SUCCESS, CUDA_ERROR_LAUNCH_FAILED);
  return sim_read(sim_current_device(), from, to, bytes) ? CUDA_SUCCESS : CUDA_ERROR_INVALID_VALUE;
}
