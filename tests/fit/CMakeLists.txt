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
