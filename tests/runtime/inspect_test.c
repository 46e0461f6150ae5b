/* What a compiled program says about itself, without a client. */
#include <stdio.h>

#include "meshc/compiler.h"
#include "proto/hlo.pb-c.h"
#include "tests/runtime/fixture.h"

static const char product[] =
    "HloModule product, input_output_alias={ {1}: (1, {}, may-alias) }\n"
    "ENTRY main {\n"
    "  x = f32[4,6] parameter(0), sharding={devices=[2,2]<=[4]}, metadata={op_name=\"x\"}\n"
    "  w = f32[6,8] parameter(1), sharding={devices=[2,1,2]<=[2,2]T(1,0) last_tile_dim_replicate}\n"
    "  y = f32[4,8] dot(x, w), lhs_contracting_dims={1}, rhs_contracting_dims={0},\n"
    "    sharding={devices=[2,1,2]<=[4] last_tile_dim_replicate}\n"
    "  next = f32[6,8] negate(w)\n"
    "  ROOT both = (f32[4,8], f32[6,8]) tuple(y, next)\n"
    "}\n";

static meshc_plan *plan;
static meshc_bytes *image;
static meshc_executable *inspected;

static int compile(void **state) {
  (void)state;
  meshc_options *options;
  meshc_program *program;
  assert_ok(meshc_options_create(&options));
  assert_ok(meshc_program_create("test", product, strlen(product), &program));
  assert_ok(meshc_plan_create(program, options, &plan));
  assert_ok(meshc_plan_compile(plan, &image));
  assert_ok(meshc_executable_inspect(meshc_bytes_data(image), meshc_bytes_size(image), &inspected));
  meshc_program_destroy(program);
  meshc_options_destroy(options);
  return 0;
}

static int clean_up(void **state) {
  (void)state;
  meshc_executable_destroy(inspected);
  meshc_bytes_destroy(image);
  meshc_plan_destroy(plan);
  return 0;
}

static void an_image_describes_its_tensors(void **state) {
  (void)state;
  assert_string_equal(meshc_executable_name(inspected), "product");
  assert_int_equal(meshc_executable_num_devices(inspected), 4);
  assert_int_equal(meshc_executable_find_argument(inspected, "x"), 0);
  const meshc_tensor *x = meshc_executable_argument(inspected, 0);
  assert_memory_equal(meshc_tensor_shard_dims(x), ((int64_t[]){2, 3}), 2 * sizeof(int64_t));
  assert_int_equal(meshc_tensor_shard_start(x, 3, 1), 3);
  assert_int_equal(meshc_tensor_alias(meshc_executable_result(inspected, 1)), 1);
}

static void figures_are_those_of_the_report(void **state) {
  (void)state;
  meshc_bytes *report;
  assert_ok(meshc_plan_report(plan, "json", &report));
  for (const char *const *name = (const char *[]){"peak_bytes", "flops", "steps", NULL}; *name;
       name++) {
    char line[64];
    int length = snprintf(line, sizeof line, "\n \"%s\": %llu,", *name,
                          (unsigned long long)meshc_executable_figure(inspected, *name));
    assert_non_null(memmem(meshc_bytes_data(report), meshc_bytes_size(report), line, length));
  }
  meshc_bytes_destroy(report);
  assert_in_range(meshc_executable_figure(inspected, "code_bytes"), 1, meshc_bytes_size(image));
  assert_int_equal(meshc_executable_figure(inspected, "name"), 0);
  assert_int_equal(meshc_executable_figure(inspected, "buffers"), 0);
  assert_int_equal(meshc_executable_figure(inspected, "colour"), 0);
}

static void assert_not_loaded(meshc_error *error) {
  assert_error(error, MESHC_INVALID_OPTION, "only inspected");
}

static void all_that_needs_devices_is_refused(void **state) {
  (void)state;
  meshc_buffer *arguments[8] = {0}, *results[8] = {0};
  meshc_profile *profile;
  float x[4 * 6] = {0};
  const meshc_tensor *tensor = meshc_executable_argument(inspected, 0);
  assert_not_loaded(meshc_tensor_write(tensor, x, sizeof x, arguments));
  assert_not_loaded(meshc_tensor_read(tensor, arguments, x, sizeof x));
  assert_not_loaded(meshc_arguments_randomize(inspected, 0, arguments));
  assert_not_loaded(meshc_executable_run(inspected, arguments, results));
  assert_not_loaded(meshc_executable_launch(inspected, arguments, results, NULL, NULL));
  assert_not_loaded(meshc_results_save(inspected, results, "-"));
  assert_not_loaded(meshc_profile_create(inspected, &profile));
  assert_null(profile);
}

static void a_cut_off_image_is_refused(void **state) {
  (void)state;
  meshc_executable *none;
  assert_error(
      meshc_executable_inspect(meshc_bytes_data(image), meshc_bytes_size(image) - 1, &none),
      MESHC_INVALID_INPUT, "executable");
  assert_null(none);
}

#define ASSERT_INTS(message, field, ...)                                        \
  do {                                                                          \
    const int64_t expected[] = {__VA_ARGS__};                                   \
    assert_int_equal((message)->n_##field, sizeof expected / sizeof *expected); \
    for (size_t i = 0; i < (message)->n_##field; i++)                           \
      assert_int_equal((message)->field[i], expected[i]);                       \
  } while (0)

static void the_proto_has_the_shards_shapes_and_their_shardings(void **state) {
  (void)state;
  meshc_bytes *bytes;
  assert_ok(meshc_plan_partitioned_proto(plan, &bytes));
  Xla__ConfiguredModule *whole = xla__configured_module__unpack(
      NULL, meshc_bytes_size(bytes), (const uint8_t *)meshc_bytes_data(bytes));
  const Xla__Module *module = whole->module;
  assert_int_equal(whole->config->num_partitions, 4);
  ASSERT_INTS(module->signature->parameters[0], dimensions, 2, 3);
  ASSERT_INTS(module->signature->result->tuple_shapes[0], dimensions, 2, 8);
  ASSERT_INTS(module->parameter_shardings[0], tile_dimensions, 2, 2);
  const Xla__Sharding *inferred = module->result_sharding->elements[1];
  ASSERT_INTS(inferred, tile_dimensions, 2, 1, 2);
  ASSERT_INTS(inferred, iota_transpose_perm, 1, 0);
  assert_true(inferred->replicate_on_last_tile_dim);
  assert_int_equal(module->aliases->entries[0]->parameter, 1);
  xla__configured_module__free_unpacked(whole, NULL);
  meshc_bytes_destroy(bytes);
}

int main(void) {
  const struct CMUnitTest tests[] = {
      cmocka_unit_test(an_image_describes_its_tensors),
      cmocka_unit_test(figures_are_those_of_the_report),
      cmocka_unit_test(all_that_needs_devices_is_refused),
      cmocka_unit_test(a_cut_off_image_is_refused),
      cmocka_unit_test(the_proto_has_the_shards_shapes_and_their_shardings),
  };
  return cmocka_run_group_tests(tests, compile, clean_up);
}
