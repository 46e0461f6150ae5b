/* The shape rules of convolutions, sorts and Fourier transforms. */
#include "hlo/infer_context.h"

const hlo_shape *infer_convolution(inference *in) {
  const hlo_shape *input = infer_operand(in, 0), *kernel = infer_operand(in, 1);
  int spatial = input->rank - 3;
  REQUIRE(spatial >= 0 && kernel->rank == input->rank && kernel->type == input->type &&
              hlo_ints_equal((hlo_ints){2, input->dims + spatial + 1},
                             (hlo_ints){2, kernel->dims + spatial}) &&
              hlo_ints_equal(in->attr->window.sizes, (hlo_ints){spatial, kernel->dims}),
          "%s, %s and its window do not match", infer_describe(in, input),
          infer_describe(in, kernel));
  const hlo_shape *positions =
      infer_window_positions(in, input->type, (hlo_ints){spatial, input->dims + 1});
  if (!positions) return NULL;
  hlo_dims dims = hlo_dims_copy(HLO_INTS(input->dims[0]));
  hlo_dims_append(&dims, hlo_shape_dims(positions));
  hlo_dims_append(&dims, HLO_INTS(kernel->dims[spatial], kernel->dims[spatial + 2]));
  return infer_array(in, in->instr->shape->type, hlo_ints_of(&dims));
}

const hlo_shape *infer_sort(inference *in) {
  const hlo_computation *less = in->attr->callee;
  int count = in->instr->num_operands;
  REQUIRE(infer_only_dim(in) >= 0, "dimensions must name one dimension of the operands");
  bool compares =
      less->parameters.count == 2 * count && less->root->shape == infer_scalar(in, DTYPE_PRED);
  for (int i = 0; compares && i < 2 * count; i++)
    compares = less->parameters.at[i]->shape == infer_scalar(in, infer_operand(in, i / 2)->type);
  REQUIRE(compares, "%s must take two scalars of each operand's type and return pred[]",
          less->name);
  return infer_results(in, count, hlo_shape_dims(infer_operand(in, 0)));
}

const hlo_shape *infer_fft(inference *in) {
  const hlo_shape *part = infer_operand(in, 0);
  REQUIRE(part == infer_operand(in, 1) && (part->type == DTYPE_F32 || part->type == DTYPE_F64),
          "its operands must be of one shape, and f32 or f64");
  REQUIRE(infer_only_dim(in) >= 0, "its dimension is not one of the operands'");
  return infer_results(in, 2, hlo_shape_dims(part));
}
