find_package(Python3 REQUIRED COMPONENTS Interpreter)
add_test(NAME fit_plans
  COMMAND ${Python3_EXECUTABLE} -B ${CMAKE_CURRENT_SOURCE_DIR}/fit_test.py ${PROJECT_BINARY_DIR}/meshc)

# Each module runs under limits, against the evaluator and against its own run without one.
file(GLOB modules CONFIGURE_DEPENDS *.hlo)
foreach(module ${modules})
  get_filename_component(name ${module} NAME_WE)
  add_test(NAME fit_${name} COMMAND random_test cpu ${module})
  add_test(NAME fit_${name}_gpusim COMMAND random_test h100 ${module})
  set_tests_properties(fit_${name}_gpusim PROPERTIES
    ENVIRONMENT LD_LIBRARY_PATH=${PROJECT_BINARY_DIR}/tests/gpusim)
endforeach()

add_test(NAME fit_offload
  COMMAND ${Python3_EXECUTABLE} -B ${CMAKE_CURRENT_SOURCE_DIR}/offload_test.py ${PROJECT_BINARY_DIR}/meshc)
add_test(NAME fit_sparse
  COMMAND ${Python3_EXECUTABLE} -B ${CMAKE_CURRENT_SOURCE_DIR}/sparse_test.py ${PROJECT_BINARY_DIR}/meshc)
add_executable(waits_test waits_test.c)
target_link_libraries(waits_test PRIVATE test_support)
add_test(NAME fit_waits_gpusim COMMAND waits_test ${CMAKE_CURRENT_SOURCE_DIR}/host/saved.hlo)
set_tests_properties(fit_offload fit_sparse fit_waits_gpusim PROPERTIES
  ENVIRONMENT LD_LIBRARY_PATH=${PROJECT_BINARY_DIR}/tests/gpusim)
