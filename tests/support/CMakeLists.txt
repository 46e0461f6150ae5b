add_library(test_support STATIC agreement.c inputs.c judge.c poison.c unmap.c)
target_link_libraries(test_support PUBLIC meshc_compiler meshc_runtime)
