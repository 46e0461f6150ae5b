add_executable(meshc main.c arguments.c help.c progress.c compile.c run.c)
target_link_libraries(meshc PRIVATE meshc_compiler meshc_runtime)
set_target_properties(meshc PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR})
