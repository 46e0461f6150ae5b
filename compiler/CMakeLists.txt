meshc_library(compiler meshc_codegen meshc_passes)
target_compile_definitions(meshc_compiler PRIVATE MESHC_VERSION="${PROJECT_VERSION}")

# The HTML report's page, which report/html.c embeds.
set(page ${CMAKE_CURRENT_BINARY_DIR}/page.html)
file(GLOB page_sources CONFIGURE_DEPENDS report/page/*)
add_custom_command(OUTPUT ${page} DEPENDS ${page_sources}
  COMMAND ${CMAKE_COMMAND} -DOUTPUT=${page} -P ${CMAKE_CURRENT_SOURCE_DIR}/report/page/assemble.cmake)
target_sources(meshc_compiler PRIVATE ${page})
set_source_files_properties(report/html.c PROPERTIES
  OBJECT_DEPENDS ${page} COMPILE_DEFINITIONS REPORT_PAGE_PATH="${page}")
