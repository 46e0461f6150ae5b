/* The attributes of the ops that HLO has in the same form. */
#include "base/integers.h"
#include "hlo/attrs.h"
#include "hlo/read/stablehlo/reader.h"

#define INT(name) stablehlo_int(reading, name)
#define INTS(name) stablehlo_ints(reading, name)

static const mlir_entry *property(const op_reading *reading, const char *name) {
  return mlir_attribute(&reading->reader->file,
                        stablehlo_property(reading->op, reading->known, name));
}

/* Older versions of an op lack some lists. */
static hlo_ints optional_ints(op_reading *reading, const char *name) {
  return property(reading, name)->kind ? INTS(name) : (hlo_ints){0};
}

static hlo_ints kept(op_reading *reading, hlo_ints values) {
  return (hlo_ints){values.count,
                    ARENA_COPY(reading->b.module->arena, int64_t, values.at, values.count)};
}

static hlo_ints joined(op_reading *reading, hlo_ints first, hlo_ints second, int64_t last) {
  return hlo_import_joined(reading->b.module->arena, first, second, last);
}

static hlo_ints every_other(op_reading *reading, hlo_ints pairs, int first) {
  int64_t *values = ARENA_ARRAY(reading->b.module->arena, int64_t, pairs.count / 2);
  for (int i = 0; i < pairs.count / 2; i++) values[i] = pairs.at[2 * i + first];
  return (hlo_ints){pairs.count / 2, values};
}

static hlo_ints ones(op_reading *reading, int count) {
  hlo_dims all = hlo_dims_filled((int)min64(count, HLO_MAX_RANK), 1);
  return kept(reading, hlo_ints_of(&all));
}

static hlo_window window_of(op_reading *reading, hlo_ints sizes, const char *base_dilations,
                            const char *dilations) {
  hlo_ints padding = INTS("padding");
  return (hlo_window){sizes,
                      INTS("window_strides"),
                      every_other(reading, padding, 0),
                      every_other(reading, padding, 1),
                      base_dilations ? INTS(base_dilations) : ones(reading, sizes.count),
                      dilations ? INTS(dilations) : ones(reading, sizes.count)};
}

/* There is one for each operand; we keep the highest. */
static int64_t precision_of(op_reading *reading) {
  const mlir_entry *each = property(reading, "precision_config");
  int64_t highest = HLO_PRECISION_DEFAULT, own = 0;
  for (int i = 0; each->kind == MLIR_ARRAY && i < each->lists[0].count; i++)
    if (stablehlo_integer(&reading->reader->file, each->lists[0].at[i], &own))
      highest = clamp64(own, highest, HLO_PRECISION_HIGHEST);
  return highest;
}

/* NULL if the attribute names none. */
static const char *algorithm_type(const op_reading *reading, const char *name) {
  const mlir_file *file = &reading->reader->file;
  const mlir_entry *entry = property(reading, name);
  if (entry->kind != MLIR_TYPE) return NULL;
  dtype type = mlir_element_type(file, entry->numbers[0]);
  if (!type) return file->types.at[entry->numbers[0]].kind == MLIR_TF32 ? "tf32" : NULL;
  return dtype_is(type, DTYPE_FLOAT) && dtype_bytes(type) == 1 ? "any_f8" : dtype_name(type);
}

/* HLO has a name for each combination that it knows. -1 for any other. */
static int64_t algorithm_of(op_reading *reading) {
  const char *lhs = algorithm_type(reading, "lhs_precision_type");
  const char *rhs = algorithm_type(reading, "rhs_precision_type");
  const char *total = algorithm_type(reading, "accumulation_type");
  if (!lhs || !rhs || !total) return 0;
  text name = {reading->reader->scratch};
  text_printf(&name, "dot_%s_%s_%s", lhs, rhs, total);
  long long passes = INT("num_primitive_operations");
  if (passes != 1) text_printf(&name, "_x%lld", passes);
  hlo_attr_infos infos = hlo_attrs_of(HLO_DOT);
  return hlo_attr_spelled(&infos.at[infos.count - 1], name.chars);
}

static bool read_dot(op_reading *reading, hlo_attrs *attr) {
  attr->dot.precision = precision_of(reading);
  if (!property(reading, "lhs_contracting_dimensions")->kind) { /* A plain product. */
    if (!reading->num_operands) return false;
    attr->dot.lhs.summed = kept(reading, HLO_INTS(reading->operands[0]->shape->rank - 1));
    attr->dot.rhs.summed = kept(reading, HLO_INTS(0));
    return true;
  }
  attr->dot.lhs =
      (hlo_dot_side){INTS("lhs_batching_dimensions"), INTS("lhs_contracting_dimensions")};
  attr->dot.rhs =
      (hlo_dot_side){INTS("rhs_batching_dimensions"), INTS("rhs_contracting_dimensions")};
  return (attr->dot.algorithm = algorithm_of(reading)) >= 0;
}

/* The window's sizes are the kernel's. */
static bool read_convolution(op_reading *reading, hlo_attrs *attr) {
  hlo_ints spatial = INTS("kernel_spatial_dimensions");
  if (reading->num_operands != 2 || spatial.count > HLO_MAX_RANK) return false;
  const hlo_shape *kernel = reading->operands[1]->shape;
  for (int i = 0; i < spatial.count; i++)
    if (spatial.at[i] < 0 || spatial.at[i] >= kernel->rank) return false;
  hlo_dims sizes = hlo_dims_pick(hlo_shape_dims(kernel), spatial);
  attr->window =
      window_of(reading, kept(reading, hlo_ints_of(&sizes)), "lhs_dilation", "rhs_dilation");
  hlo_ints reversals = INTS("window_reversal");
  if (!hlo_ints_all_are(reversals, 0)) attr->window.reversals = reversals;
  attr->convolution.orders = (hlo_convolution_orders){
      joined(reading, HLO_INTS(INT("input_batch_dimension")), INTS("input_spatial_dimensions"),
             INT("input_feature_dimension")),
      joined(reading, spatial, HLO_INTS(INT("kernel_input_feature_dimension")),
             INT("kernel_output_feature_dimension")),
      joined(reading, HLO_INTS(INT("output_batch_dimension")), INTS("output_spatial_dimensions"),
             INT("output_feature_dimension"))};
  attr->convolution.precision = precision_of(reading);
  if (INT("feature_group_count") != 1)
    attr->convolution.feature_groups = INT("feature_group_count");
  if (INT("batch_group_count") != 1) attr->convolution.batch_groups = INT("batch_group_count");
  return true;
}

static bool read_comparison(op_reading *reading, hlo_attrs *attr) {
  static const hlo_direction directions[] = {HLO_EQ, HLO_NE, HLO_GE, HLO_GT, HLO_LE, HLO_LT};
  enum { TOTAL_ORDER = 2 };
  uint64_t direction = INT("comparison_direction");
  if (direction >= (uint64_t)COUNT_OF(directions)) return false;
  attr->compare.direction = directions[direction];
  attr->compare.order = INT("compare_type") == TOTAL_ORDER;
  return true;
}

/* The attribute may be a list, or one dimension. */
static void read_dims(op_reading *reading, const char *name, hlo_attrs *attr) {
  if (property(reading, name)->kind == MLIR_TENSOR) {
    attr->dims = INTS(name);
    return;
  }
  int64_t dim = INT(name);
  if (dim < 0 && reading->num_operands) dim += reading->operands[0]->shape->rank;
  attr->dims = kept(reading, HLO_INTS(dim));
}

static bool is_within(int64_t value, int64_t low, int64_t high) {
  return value >= low && value <= high;
}

bool stablehlo_read_attrs(op_reading *reading, hlo_op op, hlo_attrs *attr) {
  switch (op) {
    case HLO_TUPLE_ELEMENT: attr->index = INT("index"); return true;
    case HLO_IOTA: attr->index = INT("iota_dimension"); return true;
    case HLO_REDUCE_PRECISION:
      attr->precision.exponent_bits = INT("exponent_bits");
      attr->precision.mantissa_bits = INT("mantissa_bits");
      return true;
    case HLO_COMPARE: return read_comparison(reading, attr);
    case HLO_TRANSPOSE: read_dims(reading, "permutation", attr); return true;
    case HLO_ALL_GATHER: read_dims(reading, "all_gather_dim", attr); return true;
    case HLO_REDUCE_SCATTER: read_dims(reading, "scatter_dimension", attr); return true;
    case HLO_ALL_TO_ALL: read_dims(reading, "split_dimension", attr); return true;
    case HLO_CONCATENATE:
    case HLO_SORT:
    case HLO_DIMENSION_SIZE: read_dims(reading, "dimension", attr); return true;
    case HLO_REVERSE:
    case HLO_MAP:
    case HLO_REDUCE: read_dims(reading, "dimensions", attr); return true;
    case HLO_SLICE:
      attr->slice.starts = INTS("start_indices");
      attr->slice.limits = INTS("limit_indices");
      attr->slice.strides = INTS("strides");
      return true;
    case HLO_PAD:
      attr->padding = (hlo_padding){INTS("edge_padding_low"), INTS("edge_padding_high"),
                                    INTS("interior_padding")};
      return true;
    case HLO_DYNAMIC_SLICE: attr->sizes = INTS("slice_sizes"); return true;
    case HLO_GATHER:
      attr->indexing = (hlo_indexing){INTS("offset_dims"),
                                      INTS("collapsed_slice_dims"),
                                      INTS("start_index_map"),
                                      optional_ints(reading, "operand_batching_dims"),
                                      optional_ints(reading, "start_indices_batching_dims"),
                                      INT("index_vector_dim"),
                                      INTS("slice_sizes")};
      return true;
    case HLO_SCATTER:
      attr->indexing = (hlo_indexing){INTS("update_window_dims"),
                                      INTS("inserted_window_dims"),
                                      INTS("scatter_dims_to_operand_dims"),
                                      optional_ints(reading, "input_batching_dims"),
                                      optional_ints(reading, "scatter_indices_batching_dims"),
                                      INT("index_vector_dim")};
      return true;
    case HLO_DOT: return read_dot(reading, attr);
    case HLO_GENERAL_CONVOLUTION: return read_convolution(reading, attr);
    case HLO_GENERAL_FFT:
      attr->fft.lengths = INTS("fft_length");
      return is_within(attr->fft.kind = INT("fft_type"), HLO_FORWARD, HLO_REAL_INVERSE);
    case HLO_CHOLESKY: attr->triangle.is_lower = INT("lower") != 0; return true;
    case HLO_TRIANGULAR_SOLVE:
      attr->triangle =
          (hlo_triangle){INT("lower") != 0, INT("left_side") != 0, INT("unit_diagonal") != 0,
                         clamp64(INT("transpose_a"), 0, INT32_MAX) - 1};
      return is_within(attr->triangle.transposition, HLO_AS_GIVEN, HLO_ADJOINT);
    case HLO_BATCH_NORM_INFERENCE:
    case HLO_BATCH_NORM_TRAINING:
    case HLO_BATCH_NORM_GRAD:
      attr->batch_norm.epsilon = stablehlo_float(reading, "epsilon");
      attr->batch_norm.feature_dim = INT("feature_index");
      return true;
    case HLO_RNG: attr->is_normal = INT("rng_distribution") == 2; return true;
    case HLO_SELECT_AND_SCATTER:
      attr->window = window_of(reading, INTS("window_dimensions"), NULL, NULL);
      return true;
    case HLO_REDUCE_WINDOW:
      attr->window =
          window_of(reading, INTS("window_dimensions"), "base_dilations", "window_dilations");
      return true;
    case HLO_RNG_BIT_GENERATOR:
      return is_within(attr->random.algorithm = INT("rng_algorithm"), HLO_RNG_DEFAULT,
                       HLO_RNG_PHILOX);
    case HLO_PERMUTE: attr->pairs = INTS("source_target_pairs"); return attr->pairs.count % 2 == 0;
    default: return true;
  }
}
