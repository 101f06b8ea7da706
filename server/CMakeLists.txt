fedagg_library(coordinator
  SOURCES coordinator/coordinator.cc coordinator/events.cc coordinator/fleet.cc
          coordinator/selection.cc coordinator/tally.cc
  PUBLIC fedagg::base)

fedagg_library(runtime
  SOURCES runtime/json.cc runtime/report.cc runtime/run_folder.cc runtime/runtime.cc
  PUBLIC fedagg::coordinator fedagg::aggregate
  PRIVATE nlohmann_json::nlohmann_json)

fedagg_library(transport
  SOURCES transport/flower/service.cc transport/flower/translate.cc transport/grpc/listener.cc
          transport/grpc/port.cc
  PUBLIC fedagg::runtime fedagg::proto)
