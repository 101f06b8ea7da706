fedagg_library(flags COLD SOURCES flags.cc typed_scalar.cc PUBLIC fedagg::base)

fedagg_library(client_cli COLD
  FOLDERS client_commands
  SOURCES program.cc signal_watch.cc
  PUBLIC fedagg::flags fedagg::trainer
  PRIVATE CLI11::CLI11 nlohmann_json::nlohmann_json)

if(FEDAGG_CLIENT_ONLY)
  add_executable(fedagg client_main.cc)
  target_link_libraries(fedagg PRIVATE fedagg::client_cli)
else()
  fedagg_library(settings COLD FOLDERS settings PUBLIC fedagg::flags fedagg::server fedagg::yaml)

  fedagg_library(cli COLD
    FOLDERS commands
    SOURCES out_of_memory.cc server_process.cc
    PUBLIC fedagg::client_cli fedagg::bench fedagg::experiment fedagg::settings fedagg::transports
    PRIVATE nlohmann_json::nlohmann_json TBB::tbb)

  add_executable(fedagg main.cc)
  target_link_libraries(fedagg PRIVATE fedagg::cli)
endif()

set_target_properties(fedagg PROPERTIES
  RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/${FEDAGG_PROGRAM_DIR}
  INSTALL_RPATH_USE_LINK_PATH ON)
install(TARGETS fedagg DESTINATION ${FEDAGG_PROGRAM_DIR})
