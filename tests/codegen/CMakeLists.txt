add_library(native_code STATIC native.c)
target_link_libraries(native_code PUBLIC meshc_codegen PkgConfig::CMOCKA)

meshc_test(affine_test.c native_code)
meshc_test(link_test.c native_code)
meshc_test(math_test.c native_code)
