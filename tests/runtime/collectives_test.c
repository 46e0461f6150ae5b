/* Every collective, on CPU devices or GPUs, in one process or several. Row d of an argument or
 * result is device d's. */
#include <math.h>

#include "base/integers.h"
#include "tests/runtime/fixture.h"

static double value_at(int64_t index) { return (double)(index * 7 % 11 % 5) - 2; }

typedef struct {
  int devices;
  shard_axes group;
  int64_t part; /* Elements that one rank sends to one other. */
  dtype type;
  Mexe__Collective__Kind kind;
  Mexe__Collective__Reduction reduction;
} scenario;

static int64_t input_length(scenario s) {
  return s.part * (s.kind == MEXE__COLLECTIVE__KIND__ALL_GATHER ? 1 : shard_axes_size(s.group));
}

static int64_t output_length(scenario s) {
  return s.part * (s.kind == MEXE__COLLECTIVE__KIND__REDUCE_SCATTER ? 1 : shard_axes_size(s.group));
}

static double input_of(scenario s, int device, int rank, int64_t index) {
  return value_at(shard_peer(s.group, device, rank) * input_length(s) + index);
}

static double reduced(scenario s, int device, int64_t index) {
  double total = input_of(s, device, 0, index);
  for (int rank = 1; rank < shard_axes_size(s.group); rank++) {
    double next = input_of(s, device, rank, index);
    total =
        (double[]){total + next, total * next, fmin(total, next), fmax(total, next)}[s.reduction];
  }
  return total;
}

static double expected(scenario s, int device, int64_t index) {
  int64_t own_part = shard_position(s.group, device) * s.part;
  int from = (int)(index / s.part);
  switch (s.kind) {
    case MEXE__COLLECTIVE__KIND__ALL_GATHER: return input_of(s, device, from, index % s.part);
    case MEXE__COLLECTIVE__KIND__ALL_TO_ALL:
      return input_of(s, device, from, own_part + index % s.part);
    case MEXE__COLLECTIVE__KIND__REDUCE_SCATTER: return reduced(s, device, own_part + index);
    default: return reduced(s, device, index);
  }
}

static matrix_spec rows_of(dtype type, const shard_axis *mesh, int64_t length) {
  return (matrix_spec){type, mesh->size, length, {mesh, 1}};
}

/* Copies stand on both sides of the collective, so that it must wait and be waited for. */
static void check(void **state, scenario s) {
  if (s.devices % fixture_num_hosts()) return;
  fixture *f = fixture_begin(state, s.devices);
  f->config.num_cores = 3;
  shard_axis mesh = {1, s.devices};
  Mexe__Slice *argument = fixture_argument(f, rows_of(s.type, &mesh, input_length(s)));
  Mexe__Slice *result = fixture_result(f, rows_of(s.type, &mesh, output_length(s)));
  Mexe__Slice *input = fixture_slice(f, MEXE__SLICE__BASE__ARENA, 0, argument->bytes);
  Mexe__Slice *output = fixture_slice(f, MEXE__SLICE__BASE__ARENA, 0, result->bytes);
  output->offset = round_up((int64_t)input->bytes, 256);
  f->program->arena_bytes = output->offset + output->bytes;
  fixture_copy(f, argument, input);
  fixture_collective(f, s.kind, s.group, input, output)->reduction = s.reduction;
  fixture_copy(f, output, result);
  assert_ok(fixture_load(f));
  fixture_write(f, 0, value_at);
  assert_ok(fixture_run(f));
  const double *values = fixture_read(f, 0);
  for (int device = 0; device < s.devices; device++)
    for (int64_t i = 0; i < output_length(s); i++)
      if (*values++ != expected(s, device, i))
        fail_msg("kind %d on %d devices: device %d, element %lld", s.kind, s.devices, device,
                 (long long)i);
}

static void every_kind_follows_its_groups(void **state) {
  const scenario meshes[] = {
      {1, WHOLE, 3},
      {2, AXES({1, 2}), 100003}, /* Several tasks, with a ragged end. */
      {7, AXES({1, 7}), 5},
      {8, AXES({2, 2}), 33},
      {8, AXES({1, 2}, {4, 2}), 1}, /* Ranks are not in the order of the devices. */
      {64, AXES({8, 8}), 9},
      {12, AXES({1, 4}), 7}, /* Two or four hosts have unequal shares of some groups. */
      {12, AXES({1, 2}, {4, 3}), 2},
      {4, AXES({1, 4}), 200003}, /* More than hosts stage at once. */
  };
  for (int i = 0; i < COUNT_OF(meshes); i++) {
    scenario s = meshes[i];
    s.type = DTYPE_F32;
    for (s.kind = 0; s.kind < MEXE__COLLECTIVE__KIND__PERMUTE; s.kind++) check(state, s);
  }
}

static void every_reduction_works_on_every_type(void **state) {
  const dtype types[] = {DTYPE_S8, DTYPE_S32, DTYPE_S64, DTYPE_F16, DTYPE_BF16, DTYPE_F64};
  scenario s = {4, AXES({1, 4}), 19, .kind = MEXE__COLLECTIVE__KIND__ALL_REDUCE};
  for (int i = 0; i < COUNT_OF(types); i++) {
    s.type = types[i];
    for (s.reduction = 0; s.reduction <= MEXE__COLLECTIVE__REDUCTION__MAX; s.reduction++)
      check(state, s);
  }
}

static double one_more(int64_t index) { return (double)index + 1; }

static void an_all_reduce_may_be_shorter_than_its_group(void **state) {
  for (int length = 1; length <= 5; length += 4) {
    fixture *f = fixture_begin(state, 4);
    matrix_spec spec = {DTYPE_S32, 4, length, AXES({1, 4})};
    Mexe__Slice *input = fixture_argument(f, spec);
    fixture_collective(f, MEXE__COLLECTIVE__KIND__ALL_REDUCE, spec.split_rows, input,
                       fixture_result(f, spec));
    assert_ok(fixture_load(f));
    fixture_write(f, 0, one_more);
    assert_ok(fixture_run(f));
    const double *sums = fixture_read(f, 0);
    for (int i = 0; i < 4 * length; i++) assert_true(sums[i] == 4 * (i % length + 1) + 6 * length);
  }
}

static void a_permute_gives_zeros_to_those_it_leaves_out(void **state) {
  fixture *f = fixture_begin(state, 4);
  matrix_spec spec = {DTYPE_S32, 4, 1, AXES({1, 4})};
  Mexe__Permutation pairs = MEXE__PERMUTATION__INIT;
  pairs.sources = (uint32_t[]){0, 1, 3};
  pairs.targets = (uint32_t[]){1, 2, 3};
  pairs.n_sources = pairs.n_targets = 3;
  f->program->permutations = (Mexe__Permutation *[]){&pairs};
  f->program->n_permutations = 1;
  Mexe__Slice *input = fixture_argument(f, spec);
  fixture_collective(f, MEXE__COLLECTIVE__KIND__PERMUTE, WHOLE, input, fixture_result(f, spec));
  assert_ok(fixture_load(f));
  fixture_write(f, 0, one_more);
  assert_ok(fixture_run(f));
  assert_memory_equal(fixture_read(f, 0), ((double[]){0, 1, 2, 4}), 4 * sizeof(double));
}

static double large_then_ones(int64_t index) { return index ? 1 : 256; }

/* In bf16 itself, 256 + 1 is 256. */
static void cpu_devices_total_bf16_in_f32(void **state) {
  fixture *f = fixture_begin(state, 5);
  if (f->program->target->platform != MEXE__PLATFORM__CPU || fixture_num_hosts() > 1) skip();
  matrix_spec spec = {DTYPE_BF16, 5, 1, AXES({1, 5})};
  Mexe__Slice *input = fixture_argument(f, spec);
  fixture_collective(f, MEXE__COLLECTIVE__KIND__ALL_REDUCE, spec.split_rows, input,
                     fixture_result(f, spec));
  assert_ok(fixture_load(f));
  fixture_write(f, 0, large_then_ones);
  assert_ok(fixture_run(f));
  assert_true(fixture_read(f, 0)[4] == 260);
}

int main(void) {
  const struct CMUnitTest tests[] = {
      FIXTURE_TEST(every_kind_follows_its_groups),
      FIXTURE_TEST(every_reduction_works_on_every_type),
      FIXTURE_TEST(an_all_reduce_may_be_shorter_than_its_group),
      FIXTURE_TEST(a_permute_gives_zeros_to_those_it_leaves_out),
      FIXTURE_TEST(cpu_devices_total_bf16_in_f32),
  };
  return cmocka_run_group_tests(tests, fixture_join_hosts, fixture_leave_hosts);
}
