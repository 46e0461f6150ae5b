meshc_library(runtime meshc_proto Threads::Threads ${CMAKE_DL_LIBS})
set_source_files_properties(cpu/reduce.c PROPERTIES COMPILE_OPTIONS -O3)  # To vectorize its loops.
