/* Matmuls through cuBLASLt. It is column-major, and there a row-major matrix is its own transpose,
 * so out = lhs x rhs is computed as out' = rhs' x lhs'. Each distinct matmul is described, and has
 * its algorithm chosen, once at load. */
#include "base/integers.h"
#include "runtime/cuda/gpu.h"

enum { A, B, D, NUM_OPERANDS, BASE_ALIGNMENT = 256 };

/* As cuBLASLt sees it. There is no padding, so that a shape can be a map's key. */
typedef struct {
  int64_t type, rows, columns, leading, batch_stride, is_transposed, alignment;
} operand_shape;

typedef struct {
  operand_shape operands[NUM_OPERANDS];
  int64_t batch, compute, workspace_bytes;
} matmul_shape;

struct gpu_matmul {
  int index;
  matmul_shape shape;
  cublasLtMatmulDesc_t desc;
  cublasLtMatrixLayout_t layouts[NUM_OPERANDS];
  cublasLtMatmulPreference_t preference;
};

static cudaDataType_t blas_type(uint32_t type) {
  switch (type) {
    case DTYPE_F16: return CUDA_R_16F;
    case DTYPE_BF16: return CUDA_R_16BF;
    case DTYPE_F64: return CUDA_R_64F;
    default: return CUDA_R_32F;
  }
}

/* The stride along a side of size 1 means nothing, but cuBLASLt checks it all the same. */
static operand_shape shape_of_operand(const Mexe__Matmul__Matrix *matrix, int64_t batch,
                                      int64_t rows, int64_t columns) {
  bool by_rows =
      (columns == 1 || matrix->column_stride == 1) && (rows == 1 || matrix->row_stride >= columns);
  int64_t inner = by_rows ? columns : rows, outer = by_rows ? rows : columns;
  int64_t stride = by_rows ? matrix->row_stride : matrix->column_stride;
  operand_shape shape = {.type = blas_type(matrix->type),
                         .rows = inner,
                         .columns = outer,
                         .leading = outer == 1 ? inner : stride,
                         .batch_stride = batch == 1 ? 0 : matrix->batch_stride,
                         .is_transposed = !by_rows};
  shape.alignment = gcd64(BASE_ALIGNMENT, (int64_t)matrix->slice->offset);
  shape.alignment = gcd64(
      shape.alignment, gcd64(shape.leading, shape.batch_stride) * dtype_bytes((dtype)matrix->type));
  return shape;
}

static matmul_shape shape_of(const Mexe__Matmul *m) {
  bool tf32 = m->allow_tf32 && m->lhs->type == DTYPE_F32;
  return (matmul_shape){.operands = {[A] = shape_of_operand(m->rhs, m->batch, m->k, m->n),
                                     [B] = shape_of_operand(m->lhs, m->batch, m->m, m->k),
                                     [D] = shape_of_operand(m->out, m->batch, m->m, m->n)},
                        .batch = m->batch,
                        .compute = m->lhs->type == DTYPE_F64 ? CUBLAS_COMPUTE_64F
                                   : tf32                    ? CUBLAS_COMPUTE_32F_FAST_TF32
                                                             : CUBLAS_COMPUTE_32F,
                        .workspace_bytes = m->workspace ? (int64_t)m->workspace->bytes : 0};
}

/* Each attribute has one exact size. */
#define SET(function, object, attribute, type, value) \
  TRY(BLAS(api, function, object, attribute, &(type){(type)(value)}, sizeof(type)))

static meshc_error *describe_layout(const cuda_libraries *api, const operand_shape *shape,
                                    int64_t batch, cublasLtMatrixLayout_t *layout) {
  TRY(BLAS(api, cublasLtMatrixLayoutCreate, layout, (cudaDataType_t)shape->type, shape->rows,
           shape->columns, shape->leading));
  SET(cublasLtMatrixLayoutSetAttribute, *layout, CUBLASLT_MATRIX_LAYOUT_BATCH_COUNT, int32_t,
      batch);
  SET(cublasLtMatrixLayoutSetAttribute, *layout, CUBLASLT_MATRIX_LAYOUT_STRIDED_BATCH_OFFSET,
      int64_t, shape->batch_stride);
  return NULL;
}

static meshc_error *describe_preference(const cuda_libraries *api, gpu_matmul *m) {
  static const struct {
    int attribute, operand;
  } alignments[] = {{CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_A_BYTES, A},
                    {CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_B_BYTES, B},
                    {CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_C_BYTES, D},
                    {CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_D_BYTES, D}};
  TRY(BLAS(api, cublasLtMatmulPreferenceCreate, &m->preference));
  SET(cublasLtMatmulPreferenceSetAttribute, m->preference, CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES,
      uint64_t, m->shape.workspace_bytes);
  /* The other schemes round partial sums to the output's type. */
  SET(cublasLtMatmulPreferenceSetAttribute, m->preference,
      CUBLASLT_MATMUL_PREF_REDUCTION_SCHEME_MASK, uint32_t, CUBLASLT_REDUCTION_SCHEME_COMPUTE_TYPE);
  for (int i = 0; i < COUNT_OF(alignments); i++)
    SET(cublasLtMatmulPreferenceSetAttribute, m->preference, alignments[i].attribute, uint32_t,
        m->shape.operands[alignments[i].operand].alignment);
  return NULL;
}

static meshc_error *describe(const cuda_libraries *api, gpu_matmul *m) {
  const matmul_shape *shape = &m->shape;
  if (shape->batch > INT32_MAX || shape->operands[D].is_transposed)
    return error_new(MESHC_UNSUPPORTED, "a matmul's layout is beyond cuBLASLt");
  TRY(BLAS(api, cublasLtMatmulDescCreate, &m->desc, (cublasComputeType_t)shape->compute,
           shape->compute == CUBLAS_COMPUTE_64F ? CUDA_R_64F : CUDA_R_32F));
  for (int i = A; i <= B; i++)
    SET(cublasLtMatmulDescSetAttribute, m->desc,
        i == A ? CUBLASLT_MATMUL_DESC_TRANSA : CUBLASLT_MATMUL_DESC_TRANSB, int32_t,
        shape->operands[i].is_transposed ? CUBLAS_OP_T : CUBLAS_OP_N);
  for (int i = 0; i < NUM_OPERANDS; i++)
    TRY(describe_layout(api, &shape->operands[i], shape->batch, &m->layouts[i]));
  return describe_preference(api, m);
}

meshc_error *gpu_describe_matmuls(meshc_executable *exe) {
  gpu_program *program = exe->state;
  if (!exe->matmuls.count) return NULL;
  TRY(cuda_load_blas(&gpu_of(exe->client)->api));
  VEC_FOR_EACH(command, &exe->matmuls) {
    matmul_shape shape = shape_of(*command);
    void **slot = map_slot(&exe->arena, &program->matmul_by_shape, &shape, sizeof shape);
    if (*slot) continue;
    gpu_matmul *added = *slot = ARENA_NEW(&exe->arena, gpu_matmul);
    *added = (gpu_matmul){program->matmuls.count, shape};
    VEC_PUSH(&exe->arena, &program->matmuls, added);
    TRY(describe(gpu_api(exe->client), added));
  }
  for (int d = 0; d < exe->num_devices; d++)
    program->instances[d].algorithms =
        ARENA_ARRAY(&exe->arena, cublasLtMatmulAlgo_t, program->matmuls.count);
  return NULL;
}

void gpu_forget_matmuls(meshc_executable *exe) {
  const cuda_libraries *api = gpu_api(exe->client);
  gpu_program *program = exe->state;
  VEC_FOR_EACH(entry, &program->matmuls) {
    const gpu_matmul *m = *entry;
    if (m->desc) api->cublasLtMatmulDescDestroy(m->desc);
    if (m->preference) api->cublasLtMatmulPreferenceDestroy(m->preference);
    for (int i = 0; i < NUM_OPERANDS; i++)
      if (m->layouts[i]) api->cublasLtMatrixLayoutDestroy(m->layouts[i]);
  }
}

meshc_error *gpu_choose_algorithms(meshc_executable *exe, int device) {
  const cuda_libraries *api = gpu_api(exe->client);
  gpu_program *program = exe->state;
  gpu_device *gpu = gpu_device_of(exe->client, exe->devices[device]);
  VEC_FOR_EACH(entry, &program->matmuls) {
    const gpu_matmul *m = *entry;
    cublasLtMatmulHeuristicResult_t best;
    int found = 0;
    if (!gpu->blas) TRY(BLAS(api, cublasLtCreate, &gpu->blas));
    TRY(BLAS(api, cublasLtMatmulAlgoGetHeuristic, gpu->blas, m->desc, m->layouts[A], m->layouts[B],
             m->layouts[D], m->layouts[D], m->preference, 1, &best, &found));
    if (!found)
      return error_new(MESHC_UNSUPPORTED, "cuBLASLt has no algorithm for a %lld x %lld product",
                       (long long)m->shape.operands[D].columns,
                       (long long)m->shape.operands[D].rows);
    program->instances[device].algorithms[m->index] = best.algo;
  }
  return gpu_account(exe->client, exe->devices[device], OUTSIDE_BLAS);
}

meshc_error *gpu_run_matmul(const device_run *run, const Mexe__Matmul *matmul) {
  static const float one = 1;
  static const double wide_one = 1, zero = 0; /* Its first four bytes are a float's zero too. */
  const meshc_executable *exe = run->executable;
  const gpu_device *gpu = gpu_device_of(exe->client, run->client_device);
  matmul_shape shape = shape_of(matmul);
  const gpu_matmul *m =
      map_get(&((gpu_program *)exe->state)->matmul_by_shape, &shape, sizeof shape);
  void *out = run_address(run, matmul->out->slice);
  const void *unit = shape.compute == CUBLAS_COMPUTE_64F ? (const void *)&wide_one : &one;
  return BLAS(gpu_api(exe->client), cublasLtMatmul, gpu->blas, m->desc, unit,
              run_address(run, matmul->rhs->slice), m->layouts[A],
              run_address(run, matmul->lhs->slice), m->layouts[B],
              matmul->accumulates ? unit : &zero, out, m->layouts[D], out, m->layouts[D],
              &gpu_instance_of(exe, run->device)->algorithms[m->index],
              matmul->workspace ? run_address(run, matmul->workspace) : NULL, shape.workspace_bytes,
              gpu->compute);
}
