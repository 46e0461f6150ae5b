/* A roofline for kernels, and latency plus bandwidth for collectives. */
#include "target/cost.h"

#include <math.h>

#include "base/integers.h"

static double matmul_rate(const target_speeds *speeds, dtype factors) {
  if (dtype_bytes(factors) == 8) return speeds->f32_flops / 2;
  return dtype_bytes(factors) == 4 ? speeds->f32_flops : speeds->f16_flops;
}

double target_memory_seconds(const target *t, double bytes) { return bytes / t->speeds.memory; }

double target_kernel_seconds(const target *t, target_work work) {
  double computing = 2 * work.element_ops / t->speeds.f32_flops;
  if (work.flops > 0) computing += work.flops / matmul_rate(&t->speeds, work.factors);
  return t->speeds.launch_seconds + fmax(computing, target_memory_seconds(t, work.bytes));
}

double target_collective_seconds(const target *t, double bytes_sent, int64_t devices,
                                 int64_t neighbours) {
  const target_speeds *speeds = &t->speeds;
  /* A ring that leaves the host uses the network port of each of its devices there. */
  double rate = neighbours < devices ? fmin(speeds->link, (double)neighbours * speeds->network)
                                     : speeds->link;
  return speeds->hop_seconds * (1 + ceil_log2(devices)) + bytes_sent / rate;
}

double target_transfer_seconds(const target *t, double bytes) {
  return t->speeds.launch_seconds + bytes / t->speeds.host_link;
}
