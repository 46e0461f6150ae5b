add_library(runtime_fixture STATIC fixture.c)
target_link_libraries(runtime_fixture PUBLIC meshc_runtime PkgConfig::CMOCKA)

meshc_test(workers_test.c runtime_fixture)
foreach(name buffers_test collectives_test)
  meshc_test(${name}.c runtime_fixture)
  add_test(NAME ${name}_gpusim COMMAND ${name})
endforeach()
meshc_test(gpu_test.c runtime_fixture)

set_tests_properties(buffers_test_gpusim collectives_test_gpusim gpu_test PROPERTIES ENVIRONMENT
  "MESHC_TEST_GPU=simulated;LD_LIBRARY_PATH=${PROJECT_BINARY_DIR}/tests/gpusim")
