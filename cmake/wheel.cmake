# What the wheel holds besides python/meshc. python/CMakeLists.txt stages the same layout.

# A wheel cannot hold links, so each library is one file, named by its soname.
set_target_properties(public_compiler public_runtime PROPERTIES
  VERSION ${PROJECT_VERSION_MAJOR} INSTALL_RPATH $ORIGIN)
set_target_properties(meshc PROPERTIES INSTALL_RPATH $ORIGIN/../lib)

set(carried meshc public_compiler public_runtime meshc_pjrt)
add_custom_target(wheel)
add_dependencies(wheel ${carried})
install(TARGETS ${carried}
        RUNTIME DESTINATION meshc/bin LIBRARY DESTINATION meshc/lib NAMELINK_SKIP)

# Debian's archive of jansson is not position-independent, so the shared library comes along.
file(REAL_PATH ${JANSSON_LINK_LIBRARIES} jansson)
install(PROGRAMS ${jansson} DESTINATION meshc/lib RENAME libjansson.so.4)

# The notices of the libraries that the wheel carries, where Debian and Ubuntu keep them.
foreach(package llvm-22-dev libjansson-dev libprotobuf-c-dev libxxhash-dev libzstd-dev zlib1g-dev)
  install(FILES /usr/share/doc/${package}/copyright
          DESTINATION ${SKBUILD_METADATA_DIR}/licenses/${package} OPTIONAL)
endforeach()
