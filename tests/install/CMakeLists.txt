find_package(Python3 REQUIRED COMPONENTS Interpreter)
add_test(NAME install_test COMMAND Python3::Interpreter -B ${CMAKE_CURRENT_SOURCE_DIR}/install_test.py)

# A program that uses sanitized libraries has to be linked with the sanitizers too.
get_directory_property(link_options LINK_OPTIONS)
list(JOIN link_options " " link_options)
set_property(TEST install_test PROPERTY ENVIRONMENT
  BUILD=${PROJECT_BINARY_DIR} LIBDIR=${CMAKE_INSTALL_LIBDIR} CMAKE=${CMAKE_COMMAND}
  CC=${CMAKE_C_COMPILER} CXX=${CMAKE_CXX_COMPILER} LDFLAGS=${link_options})
