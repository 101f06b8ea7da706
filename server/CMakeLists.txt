fedagg_library(selection FOLDERS selection selection/policies PUBLIC fedagg::base)

fedagg_library(coordinator
  FOLDERS coordinator coordinator/rounds
  PUBLIC fedagg::privacy fedagg::secure fedagg::selection)

fedagg_library(store
  FOLDERS store
  PUBLIC fedagg::coordinator fedagg::tensor
  PRIVATE nlohmann_json::nlohmann_json)

fedagg_library(observe FOLDERS observe PUBLIC fedagg::store PRIVATE PkgConfig::prometheus)

fedagg_library(aggregation FOLDERS aggregation PUBLIC fedagg::aggregate fedagg::compress fedagg::store)

fedagg_library(runtime FOLDERS runtime PUBLIC fedagg::aggregation fedagg::config fedagg::observe)

fedagg_library(status
  FOLDERS status
  PUBLIC fedagg::observe fedagg::store
  PRIVATE fedagg::tls nlohmann_json::nlohmann_json)
fedagg_embed(fedagg_status status_page/style.inc status/page/style.css)
fedagg_embed(fedagg_status status_page/shared_script.inc
  status/page/common.js status/page/scale.js status/page/plot.js status/page/overlay.js)
fedagg_embed(fedagg_status status_page/status_body.inc status/page/body.html)
fedagg_embed(fedagg_status status_page/status_script.inc
  status/page/summary.js status/page/charts.js status/page/client_curves.js status/page/timeline.js
  status/page/tables.js status/page/main.js)
fedagg_embed(fedagg_status status_page/compare_body.inc status/page/compare.html)
fedagg_embed(fedagg_status status_page/compare_script.inc status/page/compare.js)

fedagg_library(config COLD
  FOLDERS config
  PUBLIC fedagg::aggregate fedagg::model_files fedagg::net fedagg::store
  PRIVATE nlohmann_json::nlohmann_json)

fedagg_library(auth COLD FOLDERS auth PUBLIC fedagg::config fedagg::tls)

fedagg_library(control COLD
  FOLDERS control
  PUBLIC fedagg::net fedagg::store
  PRIVATE fedagg::status CURL::libcurl nlohmann_json::nlohmann_json)

fedagg_library(http
  FOLDERS http
  PUBLIC fedagg::control fedagg::runtime fedagg::status fedagg::tls
  PRIVATE nlohmann_json::nlohmann_json PkgConfig::microhttpd)

fedagg_library(flower_app COLD
  FOLDERS flower_app
  PUBLIC fedagg::config fedagg::runtime
  PRIVATE fedagg::tls nlohmann_json::nlohmann_json tomlplusplus::tomlplusplus)
foreach(module node plan server_app site strategies)
  fedagg_embed(fedagg_flower_app agent/${module}.inc ../python/fedagg/flower/_agent/${module}.py)
endforeach()

fedagg_library(server COLD
  FOLDERS .
  PUBLIC fedagg::auth fedagg::config fedagg::flower_app fedagg::http)

fedagg_library(simulation FOLDERS simulation PUBLIC fedagg::server)

fedagg_library(sessions FOLDERS transport/native PUBLIC fedagg::update fedagg::native_protocol)

fedagg_library(mqtt_transport
  FOLDERS transport/mqtt
  PUBLIC fedagg::auth fedagg::config fedagg::mqtt fedagg::mqtt_protocol fedagg::sessions)

fedagg_library(tcp_transport FOLDERS transport/tcp PUBLIC fedagg::auth fedagg::config)

fedagg_library(supernode_transport
  FOLDERS transport/supernode
  PUBLIC fedagg::fleet_protocol fedagg::flower_app fedagg::tcp_transport
  PRIVATE nlohmann_json::nlohmann_json PkgConfig::microhttpd)

fedagg_library(transports
  FOLDERS transport transport/flower transport/grpc
  PUBLIC fedagg::auth fedagg::config fedagg::flower_protocol fedagg::mqtt_transport
         fedagg::sessions fedagg::supernode_transport fedagg::tcp_transport)
