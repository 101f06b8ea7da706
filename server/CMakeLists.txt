fedagg_library(selection
  SOURCES selection/cohort.cc selection/condition.cc selection/expression.cc selection/fair_share.cc
          selection/forecast.cc selection/profile.cc selection/tokens.cc
          selection/policies/oort.cc selection/policies/plain.cc selection/policies/speed.cc
  PUBLIC fedagg::base)

fedagg_library(coordinator
  SOURCES coordinator/cohorts.cc coordinator/coordinator.cc coordinator/events.cc
          coordinator/first_model.cc coordinator/fleet.cc coordinator/goal.cc
          coordinator/initial_parameters.cc coordinator/layout_vote.cc coordinator/orders.cc
          coordinator/situation.cc coordinator/tally.cc
  PUBLIC fedagg::selection
  PRIVATE fedagg::update)

fedagg_library(runtime
  SOURCES runtime/checkpoints.cc runtime/client_history.cc runtime/committer.cc runtime/json.cc
          runtime/json_values.cc runtime/locked_folder.cc
          runtime/layout_change.cc runtime/manifest.cc runtime/method_state.cc runtime/metrics.cc
          runtime/report.cc runtime/round_aggregator.cc runtime/run_folder.cc runtime/runtime.cc
  PUBLIC fedagg::coordinator fedagg::aggregate
  PRIVATE nlohmann_json::nlohmann_json PkgConfig::prometheus)

fedagg_library(access
  SOURCES access/gate.cc access/port.cc access/roster.cc
  PUBLIC fedagg::runtime fedagg::tls)

fedagg_library(status
  SOURCES status/document.cc status/history.cc status/page.cc status/table.cc
  PUBLIC fedagg::runtime
  PRIVATE fedagg::tls nlohmann_json::nlohmann_json)
fedagg_embed(fedagg_status status_page/body.inc status/page/body.html)
fedagg_embed(fedagg_status status_page/style.inc status/page/style.css)
fedagg_embed(fedagg_status status_page/script.inc
  status/page/common.js status/page/summary.js status/page/charts.js status/page/timeline.js
  status/page/tables.js status/page/main.js)

fedagg_library(http
  SOURCES http/control_file.cc http/daemon.cc http/routes.cc http/site.cc
  PUBLIC fedagg::access fedagg::status
  PRIVATE nlohmann_json::nlohmann_json PkgConfig::microhttpd)

fedagg_library(sessions
  SOURCES transport/native/exchange.cc transport/native/session.cc transport/native/sessions.cc
  PUBLIC fedagg::runtime fedagg::native_protocol)

fedagg_library(mqtt_transport
  SOURCES transport/mqtt/acl_check.cc transport/mqtt/adapter.cc transport/mqtt/depot.cc
          transport/mqtt/stream.cc
  PUBLIC fedagg::access fedagg::mqtt fedagg::mqtt_protocol fedagg::sessions)

fedagg_library(transport
  SOURCES transport/flower/encoder.cc transport/flower/service.cc transport/flower/translate.cc
          transport/flower/read_limiter.cc transport/flower/transfer_watch.cc
          transport/grpc/borrowed_socket.cc transport/grpc/credentials.cc transport/grpc/door.cc
          transport/grpc/listener.cc transport/grpc/reception.cc transport/native/service.cc
  PUBLIC fedagg::access fedagg::flower_protocol fedagg::sessions)
