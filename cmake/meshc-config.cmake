# find_package(meshc) defines the targets of whichever components are installed:
#   runtime    meshc::runtime and meshc::runtime_static
#   compiler   meshc::compiler
foreach(_meshc_component runtime compiler)
  include("${CMAKE_CURRENT_LIST_DIR}/meshc-${_meshc_component}-targets.cmake" OPTIONAL)
endforeach()

foreach(_meshc_component IN LISTS meshc_FIND_COMPONENTS)
  if(TARGET meshc::${_meshc_component})
    set(meshc_${_meshc_component}_FOUND TRUE)
  elseif(meshc_FIND_REQUIRED_${_meshc_component})
    set(meshc_FOUND FALSE)
    set(meshc_NOT_FOUND_MESSAGE "The component \"${_meshc_component}\" is not installed.")
  endif()
endforeach()
unset(_meshc_component)
