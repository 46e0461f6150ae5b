add_library(random_programs STATIC generator.c draw_control.c draw_elementwise.c draw_lookup.c
            draw_movement.c draw_ordering.c draw_reduction.c draw_triangle.c draw_window.c shrink.c)
target_link_libraries(random_programs PUBLIC test_support)
foreach(name random reshard)
  add_executable(${name}_test ${name}_test.c)
  target_link_libraries(${name}_test PRIVATE random_programs)
endforeach()

add_test(NAME reshard_pairs COMMAND reshard_test cpu)
add_test(NAME random_cpu COMMAND random_test cpu 0 120)
# An A100 runs the same PTX as an H100, and has a smaller matmul workspace to poison.
add_test(NAME random_gpusim COMMAND random_test a100 1000 40)
set_tests_properties(random_gpusim PROPERTIES
  ENVIRONMENT LD_LIBRARY_PATH=${PROJECT_BINARY_DIR}/tests/gpusim)
