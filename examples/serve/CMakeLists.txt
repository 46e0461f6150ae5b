# Part of meshc's own build, and also a project that builds alone against an installed meshc.
if(NOT TARGET meshc::runtime)
  cmake_minimum_required(VERSION 3.22)
  project(generate LANGUAGES C)
  find_package(meshc REQUIRED COMPONENTS runtime)
endif()

add_executable(generate generate.c)
target_link_libraries(generate PRIVATE meshc::runtime)
