add_executable(test_server server.c)
target_link_libraries(test_server PRIVATE runtime_fixture)

find_package(Python3 REQUIRED COMPONENTS Interpreter)
foreach(suite OnCpus OnSimulatedGpus Joining)
  add_test(NAME hosts_test_${suite}
           COMMAND Python3::Interpreter -B ${CMAKE_CURRENT_SOURCE_DIR}/hosts_test.py ${suite})
  set_tests_properties(hosts_test_${suite} PROPERTIES
    ENVIRONMENT "MESHC_BUILD=${PROJECT_BINARY_DIR}" PROCESSORS 2)
endforeach()
