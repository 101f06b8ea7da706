# These parsers are compiled from their sources, because their libraries would also bring in the
# CPU kernels and the gRPC services.
set(parsers
  cli/settings/config_file.cc cli/flags.cc cli/typed_scalar.cc client/sdk/client_protocol.cc
  client/sdk/model_download.cc server/transport/flower/translate.cc)
list(TRANSFORM parsers PREPEND ${PROJECT_SOURCE_DIR}/)
fedagg_library(parsers
  SOURCES ${parsers}
  PUBLIC fedagg::auth fedagg::flower_protocol fedagg::model_files fedagg::mqtt_protocol
         fedagg::sessions fedagg::store fedagg::supernode_transport fedagg::yaml)

# They link only with Clang, in the fuzz preset; other builds know them for the sake of lint.
add_custom_target(fuzzers)
foreach(name audit checkpoint configuration envelope fleet flower_app npy patch safetensors secure
             wire)
  add_executable(fuzz_${name} ${name}.cc)
  target_link_libraries(fuzz_${name} PRIVATE fedagg::parsers)
  target_link_options(fuzz_${name} PRIVATE -fsanitize=fuzzer)
  add_dependencies(fuzzers fuzz_${name})
endforeach()
