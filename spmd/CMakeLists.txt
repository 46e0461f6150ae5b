meshc_library(spmd meshc_hlo)
