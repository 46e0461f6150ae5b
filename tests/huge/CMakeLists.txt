# Arrays of over 2^32 elements, which are beyond the evaluator. Each module checks itself, and gives
# a count of faults for each thing that it tries. They need 14 GiB, so they run only when asked for:
#
#   ctest --test-dir build -C Huge -R huge
function(huge_test module target)
  add_test(NAME huge_${module}_${target} CONFIGURATIONS Huge COMMAND
           meshc run ${CMAKE_CURRENT_SOURCE_DIR}/${module}.hlo --target ${target} --inputs random)
  set_tests_properties(huge_${module}_${target} PROPERTIES
    ENVIRONMENT LD_LIBRARY_PATH=${PROJECT_BINARY_DIR}/tests/gpusim
    FAIL_REGULAR_EXPRESSION "= [1-9]" RESOURCE_LOCK memory)
endfunction()

huge_test(whole cpu)
huge_test(product cpu)
huge_test(far_end cpu)
huge_test(far_end h100)
