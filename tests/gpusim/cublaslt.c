/* The stand-in for cuBLASLt: column-major batched matmuls, checked against the library's documented
 * rules. Its one algorithm relies on all the alignment and workspace that the caller promised. */
#include <stdlib.h>
#include <string.h>

#include "tests/gpusim/ptx/types.h"
#include "tests/gpusim/sim.h"

#define INVALID CUBLAS_STATUS_INVALID_VALUE

enum { HANDLE_BYTES = 8 * SIM_MIB, DEFAULT_ALIGNMENT = 256, A = 0, B, C, D, NUM_MATRICES };

struct blas_handle {
  sim_device *device;
};

struct blas_desc {
  cublasComputeType_t compute;
  int32_t operation[2]; /* For A and B. */
};

struct blas_layout {
  const ptx_type *type;
  int64_t rows, columns, leading, batch_stride;
  int32_t batch;
};

/* It doubles as the algorithm. */
struct blas_preference {
  uint64_t workspace_bytes;
  uint32_t alignment[NUM_MATRICES];
  uint32_t reduction_schemes;
};

typedef struct {
  struct blas_layout layout;
  uint64_t address;
  bool transposed;
} matrix;

typedef struct {
  sim_work work;
  matrix a, b, d;
  bool tf32;
  uint64_t workspace, workspace_bytes;
  bool accumulates;
} queued_matmul;

const char *cublasLtGetStatusString(cublasStatus_t status) {
  return status == CUBLAS_STATUS_ALLOC_FAILED ? "out of memory" : "refused by gpusim";
}

cublasStatus_t cublasLtCreate(cublasLtHandle_t *handle) {
  SIM_LOCKED;
  SIM_REQUIRE(sim_current_device() && !sim_thread_captures(), INVALID);
  if (!sim_charge(sim_current_device(), HANDLE_BYTES)) return CUBLAS_STATUS_ALLOC_FAILED;
  *handle = sim_new(sizeof **handle);
  (*handle)->device = sim_current_device();
  return CUBLAS_STATUS_SUCCESS;
}

static cublasStatus_t destroy(void *object) {
  SIM_REQUIRE(object, INVALID);
  free(object);
  return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasLtDestroy(cublasLtHandle_t handle) {
  SIM_LOCKED;
  sim_charge(handle->device, -HANDLE_BYTES);
  return destroy(handle);
}

cublasStatus_t cublasLtMatmulDescDestroy(cublasLtMatmulDesc_t desc) { return destroy(desc); }
cublasStatus_t cublasLtMatrixLayoutDestroy(cublasLtMatrixLayout_t layout) {
  return destroy(layout);
}
cublasStatus_t cublasLtMatmulPreferenceDestroy(cublasLtMatmulPreference_t preference) {
  return destroy(preference);
}

static cublasStatus_t set_attribute(void *field, size_t field_size, const void *value,
                                    size_t size) {
  SIM_REQUIRE(size == field_size, INVALID);
  memcpy(field, value, size);
  return CUBLAS_STATUS_SUCCESS;
}
#define SET(field) set_attribute(&(field), sizeof(field), value, size)

cublasStatus_t cublasLtMatmulDescCreate(cublasLtMatmulDesc_t *desc, cublasComputeType_t compute,
                                        cudaDataType_t scale) {
  SIM_REQUIRE(scale == (compute == CUBLAS_COMPUTE_64F ? CUDA_R_64F : CUDA_R_32F), INVALID);
  *desc = sim_new(sizeof **desc);
  (*desc)->compute = compute;
  return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasLtMatmulDescSetAttribute(cublasLtMatmulDesc_t desc,
                                              cublasLtMatmulDescAttributes_t attribute,
                                              const void *value, size_t size) {
  if (attribute == CUBLASLT_MATMUL_DESC_TRANSA) return SET(desc->operation[A]);
  SIM_REQUIRE(attribute == CUBLASLT_MATMUL_DESC_TRANSB, INVALID);
  return SET(desc->operation[B]);
}

cublasStatus_t cublasLtMatrixLayoutCreate(cublasLtMatrixLayout_t *layout, cudaDataType_t type,
                                          uint64_t rows, uint64_t columns, int64_t leading) {
  static const char *const names[] = {
      [CUDA_R_32F] = "f32", [CUDA_R_64F] = "f64", [CUDA_R_16F] = "f16", [CUDA_R_16BF] = "bf16"};
  SIM_REQUIRE(type >= 0 && type <= CUDA_R_16BF && names[type], INVALID);
  SIM_REQUIRE(rows > 0 && columns > 0 && leading >= (int64_t)rows, INVALID);
  *layout = sim_new(sizeof **layout);
  **layout = (struct blas_layout){ptx_find_type(names[type]), (int64_t)rows, (int64_t)columns,
                                  leading, .batch = 1};
  return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasLtMatrixLayoutSetAttribute(cublasLtMatrixLayout_t layout,
                                                cublasLtMatrixLayoutAttribute_t attribute,
                                                const void *value, size_t size) {
  if (attribute == CUBLASLT_MATRIX_LAYOUT_BATCH_COUNT) return SET(layout->batch);
  SIM_REQUIRE(attribute == CUBLASLT_MATRIX_LAYOUT_STRIDED_BATCH_OFFSET, INVALID);
  return SET(layout->batch_stride);
}

cublasStatus_t cublasLtMatmulPreferenceCreate(cublasLtMatmulPreference_t *preference) {
  *preference = sim_new(sizeof **preference);
  for (int i = 0; i < NUM_MATRICES; i++) (*preference)->alignment[i] = DEFAULT_ALIGNMENT;
  return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasLtMatmulPreferenceSetAttribute(cublasLtMatmulPreference_t preference,
                                                    cublasLtMatmulPreferenceAttributes_t attribute,
                                                    const void *value, size_t size) {
  if (attribute == CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES)
    return SET(preference->workspace_bytes);
  if (attribute == CUBLASLT_MATMUL_PREF_REDUCTION_SCHEME_MASK)
    return SET(preference->reduction_schemes);
  int which = attribute - CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_A_BYTES;
  SIM_REQUIRE(which >= A && which <= D, INVALID);
  return SET(preference->alignment[which]);
}

/* The sizes of op(matrix). */
static int64_t rows_of(const matrix *m) {
  return m->transposed ? m->layout.columns : m->layout.rows;
}
static int64_t columns_of(const matrix *m) {
  return m->transposed ? m->layout.rows : m->layout.columns;
}

static uint64_t span_bytes(const matrix *m) {
  const struct blas_layout *l = &m->layout;
  return ((l->batch - 1) * l->batch_stride + (l->columns - 1) * l->leading + l->rows) *
         ptx_type_bytes(l->type);
}

static bool describe(cublasLtMatmulDesc_t desc, cublasLtMatrixLayout_t a, cublasLtMatrixLayout_t b,
                     cublasLtMatrixLayout_t c, cublasLtMatrixLayout_t d, queued_matmul *out) {
  out->a = (matrix){*a, .transposed = desc->operation[A] == CUBLAS_OP_T};
  out->b = (matrix){*b, .transposed = desc->operation[B] == CUBLAS_OP_T};
  out->d = (matrix){*d};
  out->tf32 = desc->compute == CUBLAS_COMPUTE_32F_FAST_TF32;
  SIM_REQUIRE(c == d && a->type == b->type, false);
  SIM_REQUIRE(d->type == a->type || (a->type->bits == 16 && d->type->bits == 32), false);
  SIM_REQUIRE((desc->compute == CUBLAS_COMPUTE_64F) == (a->type->bits == 64), false);
  SIM_REQUIRE(!out->tf32 || a->type->bits == 32, false);
  SIM_REQUIRE(rows_of(&out->a) == d->rows && columns_of(&out->b) == d->columns, false);
  SIM_REQUIRE(columns_of(&out->a) == rows_of(&out->b), false);
  SIM_REQUIRE(d->batch > 0 && a->batch == d->batch && b->batch == d->batch, false);
  SIM_REQUIRE(a->batch_stride >= 0 && b->batch_stride >= 0, false);
  SIM_REQUIRE(d->batch == 1 || d->batch_stride >= d->rows, false);
  return true;
}

cublasStatus_t cublasLtMatmulAlgoGetHeuristic(cublasLtHandle_t handle, cublasLtMatmulDesc_t desc,
                                              cublasLtMatrixLayout_t a, cublasLtMatrixLayout_t b,
                                              cublasLtMatrixLayout_t c, cublasLtMatrixLayout_t d,
                                              cublasLtMatmulPreference_t preference, int wanted,
                                              cublasLtMatmulHeuristicResult_t *results,
                                              int *found) {
  queued_matmul problem;
  SIM_REQUIRE(handle->device == sim_current_device() && wanted > 0, INVALID);
  SIM_REQUIRE(!sim_thread_captures(), INVALID);
  SIM_REQUIRE(describe(desc, a, b, c, d, &problem), INVALID);
  memcpy(&results->algo, preference, sizeof *preference);
  *found = 1;
  return CUBLAS_STATUS_SUCCESS;
}

static uint64_t element_address(const matrix *m, int64_t batch, int64_t row, int64_t column) {
  return m->address + (batch * m->layout.batch_stride + column * m->layout.leading + row) *
                          ptx_type_bytes(m->layout.type);
}

/* One matrix of the batch as stored, or its transpose, dense and column-major. */
static double *read_matrix(const queued_matmul *q, const matrix *m, int64_t batch, bool transpose) {
  const struct blas_layout *l = &m->layout;
  size_t size = ptx_type_bytes(l->type);
  double *values = sim_new(l->rows * l->columns * sizeof *values);
  uint8_t *stored = sim_new(l->rows * size);
  for (int64_t column = 0; column < l->columns; column++) {
    sim_read(q->work.device, element_address(m, batch, 0, column), stored, l->rows * size);
    for (int64_t row = 0; row < l->rows; row++) {
      uint64_t bits = 0;
      memcpy(&bits, stored + row * size, size);
      if (q->tf32) bits &= ~UINT64_C(0x1FFF);
      values[transpose ? row * l->columns + column : column * l->rows + row] =
          ptx_float_value(bits, l->type);
    }
  }
  free(stored);
  return values;
}

static void multiply(const queued_matmul *q, int64_t batch) {
  const struct blas_layout *d = &q->d.layout;
  int64_t depth = columns_of(&q->a);
  double *a = read_matrix(q, &q->a, batch, !q->a.transposed); /* Both with the depth innermost. */
  double *b = read_matrix(q, &q->b, batch, q->b.transposed);
  for (int64_t column = 0; column < d->columns; column++) {
    for (int64_t row = 0; row < d->rows; row++) {
      double sum = 0;
      for (int64_t k = 0; k < depth; k++) sum += a[row * depth + k] * b[column * depth + k];
      uint64_t bits = ptx_float_bits(sum, d->type, PTX_NEAREST);
      uint64_t address = element_address(&q->d, batch, row, column), total = 0;
      if (q->accumulates) {
        sim_read(q->work.device, address, &total, ptx_type_bytes(d->type));
        bits = ptx_float_bits(ptx_float_value(bits, d->type) + ptx_float_value(total, d->type),
                              d->type, PTX_NEAREST);
      }
      sim_write(q->work.device, address, &bits, ptx_type_bytes(d->type));
    }
  }
  free(a);
  free(b);
}

/* The workspace is overwritten first, in case the plan keeps something else there. */
static sim_progress run_matmul(sim_work *work) {
  const queued_matmul *q = (queued_matmul *)work;
  uint8_t junk[4096];
  memset(junk, 0xFF, sizeof junk);
  if (q->workspace_bytes)
    sim_write(work->device, q->workspace, junk,
              q->workspace_bytes < sizeof junk ? q->workspace_bytes : sizeof junk);
  for (int64_t batch = 0; batch < q->d.layout.batch; batch++) multiply(q, batch);
  return SIM_DONE;
}

static bool check_operand(const queued_matmul *q, const matrix *m, uint32_t alignment) {
  SIM_REQUIRE(alignment && m->address % alignment == 0, false);
  SIM_REQUIRE(
      m == &q->d || !sim_overlap(m->address, span_bytes(m), q->d.address, span_bytes(&q->d)),
      false);
  SIM_REQUIRE(!q->workspace_bytes ||
                  !sim_overlap(m->address, span_bytes(m), q->workspace, q->workspace_bytes),
              false);
  return sim_check_range(sim_current_device(), m->address, span_bytes(m));
}

static double scale_value(cublasLtMatmulDesc_t desc, const void *scale) {
  return desc->compute == CUBLAS_COMPUTE_64F ? *(const double *)scale : *(const float *)scale;
}

cublasStatus_t cublasLtMatmul(cublasLtHandle_t handle, cublasLtMatmulDesc_t desc, const void *alpha,
                              const void *a_data, cublasLtMatrixLayout_t a, const void *b_data,
                              cublasLtMatrixLayout_t b, const void *beta, const void *c_data,
                              cublasLtMatrixLayout_t c, void *d_data, cublasLtMatrixLayout_t d,
                              const cublasLtMatmulAlgo_t *algo, void *workspace,
                              size_t workspace_bytes, CUstream stream) {
  SIM_LOCKED;
  queued_matmul q = {{run_matmul}, .workspace = (uintptr_t)workspace, workspace_bytes};
  SIM_REQUIRE(handle->device == sim_current_device() && algo && c_data == d_data, INVALID);
  q.accumulates = scale_value(desc, beta) == 1;
  SIM_REQUIRE(scale_value(desc, alpha) == 1 && scale_value(desc, beta) == q.accumulates, INVALID);
  SIM_REQUIRE(describe(desc, a, b, c, d, &q), INVALID);
  q.a.address = (uintptr_t)a_data;
  q.b.address = (uintptr_t)b_data;
  q.d.address = (uintptr_t)d_data;
  struct blas_preference promised;
  memcpy(&promised, algo, sizeof promised);
  SIM_REQUIRE(workspace_bytes >= promised.workspace_bytes && q.workspace % DEFAULT_ALIGNMENT == 0,
              INVALID);
  SIM_REQUIRE(!workspace_bytes || sim_check_range(handle->device, q.workspace, workspace_bytes),
              INVALID);
  const matrix *operands[] = {[A] = &q.a, [B] = &q.b, [C] = &q.d, [D] = &q.d};
  for (int i = 0; i < NUM_MATRICES; i++)
    SIM_REQUIRE(check_operand(&q, operands[i], promised.alignment[i]), INVALID);
  sim_work *queued = memcpy(sim_new(sizeof q), &q, sizeof q);
  return sim_enqueue(stream, queued) ? CUBLAS_STATUS_SUCCESS : INVALID;
}
