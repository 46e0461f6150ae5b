meshc_library(hlo meshc_proto)
