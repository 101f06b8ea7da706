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

# fedagg_embed(TARGET HEADER FILE...)
#
# Lets the target include HEADER, which is the files' text as one string literal.
function(fedagg_embed target header)
  set(text "")
  foreach(file ${ARGN})
    file(READ ${file} part)
    string(APPEND text "${part}")
    set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${file})
  endforeach()
  set(folder ${CMAKE_CURRENT_BINARY_DIR}/embedded)
  file(WRITE ${folder}/${header}.new "R\"embedded(${text})embedded\"\n")
  file(COPY_FILE ${folder}/${header}.new ${folder}/${header} ONLY_IF_DIFFERENT)
  target_include_directories(${target} PRIVATE ${folder})
endfunction()
