meshc_library(passes meshc_spmd meshc_hlo meshc_target)
