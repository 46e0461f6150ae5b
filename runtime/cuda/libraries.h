/* The CUDA driver, cuBLASLt and NCCL, each loaded when it is first needed. */
#pragma once

#include "base/error.h"
#include "runtime/cuda/abi.h"

/* Start one zeroed. The libraries are never closed, since they start threads of their own. */
typedef struct {
#define DRIVER_FUNCTION(name, version, parameters) __typeof__(CUresult parameters) *(name);
#define BLAS_FUNCTION(result, name, parameters) __typeof__(result parameters) *(name);
#define NCCL_FUNCTION BLAS_FUNCTION
#include "runtime/cuda/abi.def"
} cuda_libraries;

meshc_error *cuda_load_driver(cuda_libraries *api);
meshc_error *cuda_load_blas(cuda_libraries *api);
meshc_error *cuda_load_nccl(cuda_libraries *api);

/* NULL for a status of success, and for ncclInProgress: the caller polls in either case. */
meshc_error *cuda_driver_error(const cuda_libraries *api, const char *function, CUresult status);
meshc_error *cuda_blas_error(const cuda_libraries *api, const char *function,
                             cublasStatus_t status);
meshc_error *cuda_nccl_error(const cuda_libraries *api, const char *function, ncclResult_t status);

/* Each calls a function of `api` and yields its error. */
#define DRIVER(api, function, ...) cuda_driver_error(api, #function, (api)->function(__VA_ARGS__))
#define BLAS(api, function, ...) cuda_blas_error(api, #function, (api)->function(__VA_ARGS__))
#define NCCL(api, function, ...) cuda_nccl_error(api, #function, (api)->function(__VA_ARGS__))
