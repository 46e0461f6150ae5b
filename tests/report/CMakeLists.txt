find_package(Python3 REQUIRED COMPONENTS Interpreter)
foreach(name findings what_if forms)
  add_test(NAME report_${name}
    COMMAND Python3::Interpreter -B ${CMAKE_CURRENT_SOURCE_DIR}/${name}_test.py)
  set_tests_properties(report_${name} PROPERTIES ENVIRONMENT MESHC=${PROJECT_BINARY_DIR}/meshc)
endforeach()
