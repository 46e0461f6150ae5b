# The package as the wheel lays it out, made of links, for PYTHONPATH=<build>/python.
set(package ${CMAKE_CURRENT_BINARY_DIR}/meshc)
file(REMOVE_RECURSE ${package})
file(MAKE_DIRECTORY ${package}/bin)
file(GLOB modules CONFIGURE_DEPENDS RELATIVE ${CMAKE_CURRENT_SOURCE_DIR}/meshc meshc/*.py)
foreach(module ${modules})
  file(CREATE_LINK ${CMAKE_CURRENT_SOURCE_DIR}/meshc/${module} ${package}/${module} SYMBOLIC)
endforeach()
file(CREATE_LINK ${PROJECT_BINARY_DIR}/lib ${package}/lib SYMBOLIC)
file(CREATE_LINK ${PROJECT_BINARY_DIR}/meshc ${package}/bin/meshc SYMBOLIC)

# JAX and PyTorch/XLA find the plugin by these entry points, which pyproject.toml gives to the wheel.
set(metadata ${CMAKE_CURRENT_BINARY_DIR}/meshc.dist-info)
file(WRITE ${metadata}/METADATA "Metadata-Version: 2.1\nName: meshc\nVersion: ${PROJECT_VERSION}\n")
file(WRITE ${metadata}/entry_points.txt "[jax_plugins]\nmeshc = meshc.jax_plugin\n"
  "[torch_xla.plugins]\nmeshc = meshc.torch_plugin:Plugin\n")
