# The parsers' own sources, without the kernels and gRPC services that their libraries would bring.
set(parsers
  cli/config_file.cc cli/flags.cc cli/typed_scalar.cc core/yaml/yaml.cc core/yaml/yaml_parser.cc
  client/sdk/client_protocol.cc server/auth/roster.cc server/store/json.cc
  server/store/json_values.cc server/store/manifest.cc server/transport/flower/translate.cc
  server/transport/native/task_transfer.cc)
list(TRANSFORM parsers PREPEND ${PROJECT_SOURCE_DIR}/)
fedagg_library(parsers
  SOURCES ${parsers}
  PUBLIC fedagg::coordinator fedagg::flower_protocol fedagg::model_files fedagg::mqtt_protocol
         fedagg::update
  PRIVATE nlohmann_json::nlohmann_json PkgConfig::libyaml)

# They link only with Clang, in the fuzz preset; other builds know them for the sake of lint.
add_custom_target(fuzzers)
foreach(name checkpoint configuration envelope npy safetensors wire)
  add_executable(fuzz_${name} ${name}.cc)
  target_link_libraries(fuzz_${name} PRIVATE fedagg::parsers)
  target_link_options(fuzz_${name} PRIVATE -fsanitize=fuzzer)
  add_dependencies(fuzzers fuzz_${name})
endforeach()
