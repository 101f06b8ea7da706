# fedagg_library(NAME [COLD] [FOLDERS ...] [SOURCES ...] [PUBLIC ...] [PRIVATE ...])
#
# Adds the static library fedagg_NAME, also known as fedagg::NAME. It has every .cc file that is
# directly in one of the FOLDERS, and the SOURCES. Headers are included by their path from the
# repository's root.
#
# With FEDAGG_UNITY, the files of the FOLDERS are compiled as one, which takes less than half the
# time. So a name in an unnamed namespace must be unique in its library.
#
# COLD is for code that does none of the work of a round. It is optimised less, and compiles faster.
function(fedagg_library name)
  cmake_parse_arguments(arg "COLD" "" "FOLDERS;SOURCES;PUBLIC;PRIVATE" ${ARGN})
  list(TRANSFORM arg_FOLDERS APPEND /*.cc OUTPUT_VARIABLE patterns)
  if(patterns)
    file(GLOB found CONFIGURE_DEPENDS ${patterns})
  endif()
  add_library(fedagg_${name} STATIC ${found} ${arg_SOURCES})
  set_target_properties(fedagg_${name} PROPERTIES
    UNITY_BUILD ${FEDAGG_UNITY} UNITY_BUILD_BATCH_SIZE 0)
  if(arg_SOURCES)  # These may be in the folders too, and are always compiled alone.
    set_source_files_properties(${arg_SOURCES} PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON)
  endif()
  if(arg_COLD)
    target_compile_options(fedagg_${name} PRIVATE $<$<CONFIG:Release>:-O1>)
  endif()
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
