find_package(Python3 REQUIRED COMPONENTS Interpreter)
add_test(NAME readers_test COMMAND Python3::Interpreter ${CMAKE_CURRENT_SOURCE_DIR}/readers_test.py)
set_tests_properties(readers_test PROPERTIES ENVIRONMENT MESHC=${PROJECT_BINARY_DIR}/meshc)
