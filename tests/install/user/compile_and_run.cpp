// A C++ program that links both libraries: compile_and_run SQUARES.hlo
// It prints an error from each, and then the program's result.
#include <meshc/compiler.h>
#include <meshc/runtime.h>

#include <array>
#include <cstdint>
#include <cstdlib>
#include <iostream>

namespace {

constexpr int num_devices = 2;

// Whichever library made the error, these calls go to the one that was linked first.
void show(meshc_error *error) {
  std::cout << (error ? meshc_error_message(error) : "no error") << '\n';
  meshc_error_free(error);
}

void check(meshc_error *error) {
  if (!error) return;
  show(error);
  std::exit(1);
}

meshc_bytes *compile(const char *path) {
  meshc_program *program;
  meshc_plan *plan;
  meshc_bytes *image;
  // The error for a lack of memory is the one that is not on the heap.
  meshc_error_free(meshc_program_create("huge", "", SIZE_MAX / 2, &program));
  show(meshc_program_read_file("absent.hlo", &program));
  check(meshc_program_read_file(path, &program));
  check(meshc_plan_create(program, nullptr, &plan));
  check(meshc_plan_compile(plan, &image));
  meshc_plan_destroy(plan);
  meshc_program_destroy(program);
  return image;
}

float run(const meshc_bytes *image) {
  meshc_client_config config = MESHC_CLIENT_CONFIG_INIT;
  config.num_devices = num_devices;
  meshc_client *client;
  meshc_executable *squares;
  check(meshc_client_create(&config, &client));
  show(meshc_executable_load_file(client, "absent.mexe", &squares));
  check(meshc_executable_load(client, meshc_bytes_data(image), meshc_bytes_size(image), &squares));

  float x[] = {1, 2, 3, 4}, sum = 0;
  std::array<meshc_buffer *, num_devices> arguments{}, results{};
  check(meshc_tensor_write(meshc_executable_argument(squares, 0), x, sizeof x, arguments.data()));
  check(meshc_executable_run(squares, arguments.data(), results.data()));
  check(meshc_tensor_read(meshc_executable_result(squares, 0), results.data(), &sum, sizeof sum));

  for (meshc_buffer *buffer : arguments) meshc_buffer_destroy(buffer);
  for (meshc_buffer *buffer : results) meshc_buffer_destroy(buffer);
  meshc_executable_destroy(squares);
  meshc_client_destroy(client);
  return sum;
}

}  // namespace

// AddressSanitizer would otherwise stop at the huge request.
extern "C" const char *__asan_default_options() { return "allocator_may_return_null=1"; }

int main(int argc, char **argv) {
  if (argc != 2) return 2;
  meshc_bytes *image = compile(argv[1]);
  std::cout << run(image) << '\n';
  meshc_bytes_destroy(image);
}
