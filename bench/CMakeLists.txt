add_executable(launch_bench launch.c)
target_link_libraries(launch_bench PRIVATE meshc_runtime)

add_executable(eager_bench eager.c)
target_link_libraries(eager_bench PRIVATE meshc::compiler meshc::runtime)
