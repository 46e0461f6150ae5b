meshc_library(target meshc_base ${CMAKE_DL_LIBS})
