meshc_library(target meshc_base m ${CMAKE_DL_LIBS})
