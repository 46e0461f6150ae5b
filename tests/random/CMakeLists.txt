add_executable(random_test random_test.c generator.c generator_ops.c)
target_link_libraries(random_test PRIVATE test_support PkgConfig::CMOCKA)

add_test(NAME random_cpu COMMAND random_test cpu 0 120)
add_test(NAME random_gpusim COMMAND random_test h100 1000 40)
set_tests_properties(random_gpusim PROPERTIES
  ENVIRONMENT LD_LIBRARY_PATH=${PROJECT_BINARY_DIR}/tests/gpusim)
