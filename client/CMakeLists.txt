# The probe embeds this program, and so it is never installed. It needs only the C library, because
# a packager can neither see nor supply what an embedded program needs.
add_executable(fedagg_gpu_query probe/query_program/main.cc)
target_include_directories(fedagg_gpu_query PRIVATE ${PROJECT_SOURCE_DIR})
target_compile_options(fedagg_gpu_query PRIVATE
  -fno-exceptions -fno-threadsafe-statics -fno-sanitize=all)
target_link_options(fedagg_gpu_query PRIVATE -s -fno-sanitize=all LINKER:--as-needed)
target_link_libraries(fedagg_gpu_query PRIVATE ${CMAKE_DL_LIBS})
set_target_properties(fedagg_gpu_query PROPERTIES
  RUNTIME_OUTPUT_DIRECTORY $<1:${CMAKE_CURRENT_BINARY_DIR}>)  # The same for every configuration.
set(gpu_query ${CMAKE_CURRENT_BINARY_DIR}/fedagg_gpu_query)
set_source_files_properties(probe/gpu_query.cc PROPERTIES
  COMPILE_DEFINITIONS GPU_QUERY_PROGRAM="${gpu_query}" OBJECT_DEPENDS ${gpu_query})

fedagg_library(probe COLD
  FOLDERS probe
  PUBLIC fedagg::base)
add_dependencies(fedagg_probe fedagg_gpu_query)

fedagg_library(client
  FOLDERS . sdk
  PUBLIC fedagg::probe fedagg::tensor
  PRIVATE fedagg::mqtt fedagg::mqtt_protocol fedagg::tls)

if(FEDAGG_PROGRAM)
  fedagg_library(trainer
    FOLDERS trainer
    SOURCES trainer/matrix.cc
    PUBLIC fedagg::client fedagg::modules
    PRIVATE fedagg_simd ZLIB::ZLIB)
endif()
