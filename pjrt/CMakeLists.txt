# libmeshc-pjrt.so, which finds the other two libraries beside it.
set(generated ${CMAKE_CURRENT_BINARY_DIR}/messages.pb-c)
add_custom_command(
  OUTPUT ${generated}.c ${generated}.h
  COMMAND ${PROTOC_C} --c_out=${CMAKE_CURRENT_BINARY_DIR} messages.proto
  WORKING_DIRECTORY ${CMAKE_CURRENT_SOURCE_DIR}
  DEPENDS messages.proto)
add_custom_target(pjrt_messages DEPENDS ${generated}.h)

file(GLOB sources CONFIGURE_DEPENDS *.c)
add_library(meshc_pjrt MODULE ${sources} ${generated}.c)
add_dependencies(meshc_pjrt pjrt_messages)
target_link_libraries(meshc_pjrt PRIVATE meshc_proto public_compiler public_runtime Threads::Threads)
target_link_options(meshc_pjrt PRIVATE
  LINKER:--version-script=${CMAKE_CURRENT_SOURCE_DIR}/exports.map LINKER:--as-needed)
set_target_properties(meshc_pjrt PROPERTIES
  OUTPUT_NAME meshc-pjrt LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/lib INSTALL_RPATH $ORIGIN)
