/* Holds runtime/cuda/abi.def against the vendor's headers. It passes by compiling. */
#include <cublasLt.h>
#include <cudaTypedefs.h>
#include <stddef.h>

#define SAME_TYPE(a, b) __builtin_types_compatible_p(a, b)
#define ABI_CONSTANT(name, value) _Static_assert((name) == (value), #name);
#define ABI_SIZE(type, bytes) _Static_assert(sizeof(type) == (bytes), #type);
#define ABI_FIELD(type, field, offset) _Static_assert(offsetof(type, field) == (offset), #field);
#define DRIVER_FUNCTION(name, version, parameters) \
  _Static_assert(SAME_TYPE(PFN_##name##_v##version, CUresult(*) parameters), #name);
#define BLAS_FUNCTION(result, name, parameters) \
  _Static_assert(SAME_TYPE(__typeof__(name), result parameters), #name);
#define NCCL_FUNCTION BLAS_FUNCTION

#include <nccl.h>

#include "runtime/cuda/abi.def"

int main(void) { return 0; }
