/* The larger rewrites of the `lower` pass. Each returns the replacement, or NULL if none is needed.
 */
#pragma once

#include "hlo/builder.h"

hlo_instr *lower_convolution(hlo_builder *b, const hlo_instr *convolution);
hlo_instr *lower_fft(hlo_builder *b, const hlo_instr *fft);
hlo_instr *lower_reduce(hlo_builder *b, const hlo_instr *reduce);
hlo_instr *lower_reduce_window(hlo_builder *b, const hlo_instr *window);
hlo_instr *lower_topk(hlo_builder *b, const hlo_instr *topk);

/* A dot or a convolution in types that its kernel takes. */
hlo_instr *lower_product_types(hlo_builder *b, const hlo_instr *product);
