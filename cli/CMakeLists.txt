fedagg_library(cli
  SOURCES child_process.cc config_file.cc evaluate_command.cc flags.cc security.cc server.cc
          server_options.cc signal_watch.cc
          bench/floors.cc bench/measure.cc bench/measure_gpu.cc bench/report.cc
          commands/aggregate.cc commands/bench.cc commands/certs.cc commands/client.cc
          commands/demo.cc commands/method_flags.cc commands/probe.cc commands/serve.cc
          commands/server_flags.cc
  PUBLIC fedagg::model_files fedagg::trainer fedagg::transport
  PRIVATE fedagg_simd nlohmann_json::nlohmann_json TBB::tbb yaml-cpp::yaml-cpp)

add_executable(fedagg main.cc)
target_link_libraries(fedagg PRIVATE fedagg::cli CLI11::CLI11)
set_target_properties(fedagg PROPERTIES
  RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/${CMAKE_INSTALL_BINDIR})
install(TARGETS fedagg)
