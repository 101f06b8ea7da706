# fedagg_library(NAME SOURCES ... [PUBLIC ...] [PRIVATE ...])
#
# Adds the static library fedagg_NAME, also known as fedagg::NAME. Headers are included by their
# path from the repository's root.
function(fedagg_library name)
  cmake_parse_arguments(arg "" "" "SOURCES;PUBLIC;PRIVATE" ${ARGN})
  add_library(fedagg_${name} STATIC ${arg_SOURCES})
  add_library(fedagg::${name} ALIAS fedagg_${name})
  target_include_directories(fedagg_${name} PUBLIC $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}>)
  set_target_properties(fedagg_${name} PROPERTIES EXPORT_NAME ${name})
  target_link_libraries(fedagg_${name} PUBLIC ${arg_PUBLIC} PRIVATE ${arg_PRIVATE})
endfunction()
