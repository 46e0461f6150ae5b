# What `cmake --install` gives, as the components "runtime" and "compiler". No file names the
# prefix, so the installed tree can be moved.
include(GNUInstallDirs)
include(CMakePackageConfigHelpers)

set(staged ${PROJECT_BINARY_DIR}/package)
set(package_folder ${CMAKE_INSTALL_LIBDIR}/cmake/meshc)
file(RELATIVE_PATH includes_from_libraries
     ${CMAKE_INSTALL_FULL_LIBDIR} ${CMAKE_INSTALL_FULL_INCLUDEDIR})

function(meshc_install_component component)
  cmake_parse_arguments(PARSE_ARGV 1 pc "" DESCRIPTION "TARGETS;STATIC_NEEDS")
  install(TARGETS ${pc_TARGETS} EXPORT ${component} COMPONENT ${component}
          INCLUDES DESTINATION ${CMAKE_INSTALL_INCLUDEDIR})
  install(FILES include/meshc/${component}.h include/meshc/error.h
          DESTINATION ${CMAKE_INSTALL_INCLUDEDIR}/meshc COMPONENT ${component})
  install(FILES LICENSE DESTINATION ${CMAKE_INSTALL_DOCDIR} COMPONENT ${component})

  list(JOIN pc_STATIC_NEEDS " " pc_STATIC_NEEDS)
  configure_file(cmake/meshc.pc.in ${staged}/meshc-${component}.pc @ONLY)
  install(FILES ${staged}/meshc-${component}.pc
          DESTINATION ${CMAKE_INSTALL_LIBDIR}/pkgconfig COMPONENT ${component})

  install(EXPORT ${component} NAMESPACE meshc:: FILE meshc-${component}-targets.cmake
          DESTINATION ${package_folder} COMPONENT ${component})
  install(FILES cmake/meshc-config.cmake ${staged}/meshc-config-version.cmake
          DESTINATION ${package_folder} COMPONENT ${component})
endfunction()

write_basic_package_version_file(${staged}/meshc-config-version.cmake
                                 COMPATIBILITY SameMajorVersion)
meshc_install_component(runtime TARGETS public_runtime public_runtime_static
  DESCRIPTION "Loads and runs meshc's executables" STATIC_NEEDS ${static_runtime_needs})
meshc_install_component(compiler TARGETS public_compiler
  DESCRIPTION "Partitions, plans and compiles tensor programs for a mesh of devices")
install(TARGETS meshc COMPONENT compiler)

# All that is installed, without the tests.
add_custom_target(installable)
add_dependencies(installable meshc public_runtime public_runtime_static public_compiler)
