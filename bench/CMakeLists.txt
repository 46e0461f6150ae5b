add_executable(launch_bench launch.c)
target_link_libraries(launch_bench PRIVATE meshc_runtime)
