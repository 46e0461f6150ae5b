find_package(Python3 REQUIRED COMPONENTS Interpreter)
add_test(NAME passes_test COMMAND Python3::Interpreter ${CMAKE_CURRENT_SOURCE_DIR}/passes_test.py
                                  ${PROJECT_BINARY_DIR}/meshc)
