fedagg_library(selection
  SOURCES selection/cohort.cc selection/condition.cc selection/expression.cc selection/fair_share.cc
          selection/forecast.cc selection/profile.cc selection/tokens.cc
          selection/policies/oort.cc selection/policies/plain.cc selection/policies/speed.cc
  PUBLIC fedagg::base)

fedagg_library(coordinator
  SOURCES coordinator/cohorts.cc coordinator/coordinator.cc coordinator/events.cc
          coordinator/fleet.cc coordinator/goal.cc coordinator/tally.cc
  PUBLIC fedagg::selection)

fedagg_library(runtime
  SOURCES runtime/checkpoints.cc runtime/committer.cc runtime/json.cc runtime/json_values.cc
          runtime/manifest.cc runtime/report.cc runtime/run_folder.cc runtime/runtime.cc
  PUBLIC fedagg::coordinator fedagg::aggregate
  PRIVATE nlohmann_json::nlohmann_json)

fedagg_library(access
  SOURCES access/gate.cc access/roster.cc
  PUBLIC fedagg::runtime fedagg::tls)

fedagg_library(sessions
  SOURCES transport/native/exchange.cc transport/native/session.cc transport/native/sessions.cc
  PUBLIC fedagg::runtime fedagg::native_protocol)

fedagg_library(transport
  SOURCES transport/flower/encoder.cc transport/flower/service.cc transport/flower/translate.cc
          transport/flower/turnstile.cc transport/grpc/door.cc transport/grpc/listener.cc
          transport/grpc/port.cc transport/grpc/reception.cc transport/native/service.cc
  PUBLIC fedagg::access fedagg::flower_protocol fedagg::sessions)
