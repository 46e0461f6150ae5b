find_package(Python3 REQUIRED COMPONENTS Interpreter)
add_test(NAME cli_test COMMAND Python3::Interpreter ${CMAKE_CURRENT_SOURCE_DIR}/cli_test.py)
set_tests_properties(cli_test PROPERTIES ENVIRONMENT
  "MESHC=${PROJECT_BINARY_DIR}/meshc;GPUSIM=${PROJECT_BINARY_DIR}/tests/gpusim")
