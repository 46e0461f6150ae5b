meshc_library(compiler meshc_codegen meshc_passes)
target_compile_definitions(meshc_compiler PRIVATE MESHC_VERSION="${PROJECT_VERSION}")
