/* One process that compiles and loads many small programs, as eager JAX does. */
#include <setjmp.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>
#include <sys/resource.h>

#include "meshc/compiler.h"
#include "meshc/runtime.h"

/* It needs the headers above. */
#include <cmocka.h>

enum { DESCRIPTORS = 32, PROGRAMS = 3 * DESCRIPTORS };

static void assert_ok(meshc_error *error) {
  if (error) fail_msg("%s", meshc_error_message(error));
}

/* The addend is part of the kernel, whose name is the same for every addend. */
static meshc_bytes *compile_adder(int addend, const char *target) {
  char module[256];
  int size = snprintf(module, sizeof module,
                      "ENTRY main { x = s32[] parameter(0)  c = s32[] constant(%d)"
                      "  ROOT y = s32[] add(x, c) }",
                      addend);
  meshc_options *options;
  meshc_program *program;
  meshc_plan *plan;
  meshc_bytes *image;
  assert_ok(meshc_options_create(&options));
  assert_ok(meshc_options_set(options, "target", target));
  assert_ok(meshc_program_create("adder", module, size, &program));
  assert_ok(meshc_plan_create(program, options, &plan));
  assert_ok(meshc_plan_compile(plan, &image));
  meshc_plan_destroy(plan);
  meshc_program_destroy(program);
  meshc_options_destroy(options);
  return image;
}

static meshc_executable *load_adder(meshc_client *client, int addend) {
  meshc_bytes *image = compile_adder(addend, "cpu");
  meshc_executable *adder;
  assert_ok(
      meshc_executable_load(client, meshc_bytes_data(image), meshc_bytes_size(image), &adder));
  meshc_bytes_destroy(image);
  return adder;
}

static int32_t apply(meshc_executable *adder, int32_t x) {
  meshc_buffer *argument = NULL, *result = NULL;
  assert_ok(meshc_tensor_write(meshc_executable_argument(adder, 0), &x, sizeof x, &argument));
  assert_ok(meshc_executable_run(adder, &argument, &result));
  assert_ok(meshc_buffer_read(result, 0, &x, sizeof x));
  meshc_buffer_destroy(argument);
  meshc_buffer_destroy(result);
  return x;
}

static void executables_outnumber_descriptors_and_keep_their_own_code(void **state) {
  (void)state;
  struct rlimit usual;
  assert_int_equal(getrlimit(RLIMIT_NOFILE, &usual), 0);
  assert_int_equal(setrlimit(RLIMIT_NOFILE, &(struct rlimit){DESCRIPTORS, usual.rlim_max}), 0);
  meshc_client *client;
  assert_ok(meshc_client_create(&(meshc_client_config)MESHC_CLIENT_CONFIG_INIT, &client));
  meshc_executable *adders[PROGRAMS];
  for (int i = 0; i < PROGRAMS; i++) adders[i] = load_adder(client, i + 1);
  for (int i = 0; i < PROGRAMS; i += 2) {
    meshc_executable_destroy(adders[i]);
    adders[i] = load_adder(client, -(i + 1));
  }
  for (int i = 0; i < PROGRAMS; i++) {
    assert_int_equal(apply(adders[i], 1000), 1000 + (i % 2 ? i + 1 : -(i + 1)));
    meshc_executable_destroy(adders[i]);
  }
  meshc_client_destroy(client);
  assert_int_equal(setrlimit(RLIMIT_NOFILE, &usual), 0);
}

/* Each target starts on a new target machine, and goes on with the one that it left. */
static void earlier_programs_do_not_change_the_bytes(void **state) {
  (void)state;
  const char *targets[] = {"h100", "cpu-portable", "a100", "cpu"};
  for (size_t i = 0; i < sizeof targets / sizeof *targets; i++) {
    meshc_bytes *first = compile_adder(7, targets[i]);
    meshc_bytes_destroy(compile_adder(8, targets[i]));
    meshc_bytes *again = compile_adder(7, targets[i]);
    assert_int_equal(meshc_bytes_size(first), meshc_bytes_size(again));
    assert_memory_equal(meshc_bytes_data(first), meshc_bytes_data(again), meshc_bytes_size(first));
    meshc_bytes_destroy(first);
    meshc_bytes_destroy(again);
  }
}

int main(void) {
  const struct CMUnitTest tests[] = {
      cmocka_unit_test(executables_outnumber_descriptors_and_keep_their_own_code),
      cmocka_unit_test(earlier_programs_do_not_change_the_bytes),
  };
  return cmocka_run_group_tests(tests, NULL, NULL);
}
