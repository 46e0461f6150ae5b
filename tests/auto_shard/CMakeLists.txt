find_package(Python3 REQUIRED COMPONENTS Interpreter)
add_test(NAME auto_shard COMMAND Python3::Interpreter -B ${CMAKE_CURRENT_SOURCE_DIR}/auto_shard_test.py)
set_tests_properties(auto_shard PROPERTIES ENVIRONMENT
  "MESHC=${PROJECT_BINARY_DIR}/meshc;PYTHONPATH=${PROJECT_SOURCE_DIR}/tests/report:${PROJECT_SOURCE_DIR}")
