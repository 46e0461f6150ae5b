# Joins index.html, the style sheet and the scripts beside it into the one file OUTPUT:
#   cmake -DOUTPUT=page.html -P assemble.cmake

# The name by which a Content-Security-Policy allows exactly `content`. CMake has no base64.
function(policy_hash content result)
  set(alphabet ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789+/)
  string(SHA256 hex "${content}")
  set(encoded "")
  foreach(start RANGE 0 63 3)
    string(SUBSTRING "${hex}00" ${start} 3 twelve_bits)
    foreach(shift 6 0)
      math(EXPR digit "(0x${twelve_bits} >> ${shift}) & 63")
      string(SUBSTRING ${alphabet} ${digit} 1 letter)
      string(APPEND encoded ${letter})
    endforeach()
  endforeach()
  string(SUBSTRING ${encoded} 0 43 encoded)
  set(${result} "'sha256-${encoded}='" PARENT_SCOPE)
endfunction()

# The scripts only declare things until the document has loaded, so their order does not matter,
# except that a class comes before those that extend it.
file(GLOB script_files ${CMAKE_CURRENT_LIST_DIR}/*.js)
list(PREPEND script_files ${CMAKE_CURRENT_LIST_DIR}/plot.js)
list(REMOVE_DUPLICATES script_files)
set(SCRIPT "\"use strict\";\n")
foreach(script_file ${script_files})
  file(READ ${script_file} source)
  string(APPEND SCRIPT "${source}")
endforeach()
file(READ ${CMAKE_CURRENT_LIST_DIR}/style.css STYLE)

policy_hash("${SCRIPT}" SCRIPT_HASH)
policy_hash("${STYLE}" STYLE_HASH)
file(READ ${CMAKE_CURRENT_LIST_DIR}/index.html template)
string(CONFIGURE "${template}" page @ONLY)
file(WRITE ${OUTPUT} "${page}")
