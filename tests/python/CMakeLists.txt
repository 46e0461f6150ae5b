# This needs the JAX that `make venv` installs. A plain Python cannot load sanitized libraries.
set(python ${PROJECT_SOURCE_DIR}/.venv/bin/python)
if(EXISTS ${python} AND NOT MESHC_SANITIZE)
  add_test(NAME python_package COMMAND ${python} -B ${CMAKE_CURRENT_SOURCE_DIR}/package_test.py)
  set_tests_properties(python_package PROPERTIES ENVIRONMENT
    "PYTHONPATH=${PROJECT_BINARY_DIR}/python;JAX_PLATFORMS=cpu")
endif()
