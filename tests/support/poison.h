/* Fills the memory that no result may depend on, so that a result that does is wrong. The bytes are
 * NaNs in the 16- to 64-bit floats, and huge values of both signs in the integers. */
#pragma once

#include "base/error.h"
#include "base/text.h"
#include "meshc/runtime.h"

/* Writes to `out` an executable that also fills its arena and results at the start, and each
 * temporary after its last step. It goes by the report's lifetimes, and so tests those too. */
meshc_error *poison_dead_buffers(const void *image, size_t size, text *out);

meshc_error *poison_padding(arena *a, const meshc_tensor *tensor, meshc_buffer *const *shards,
                            int num_devices);
