#include "server/http/admin_server.h"

#include <thread>

#include "core/crypto/secret_random.h"
#include "core/log/log.h"
#include "server/control/control_file.h"

namespace fedagg::http {
namespace {

// An open page polls the status every one to four seconds. Right after a poll it requests the last
// attempt, so Close sleeps once more after it has seen the poll.
constexpr Duration kWatcherTimeout = std::chrono::seconds(5);
constexpr Duration kWatcherPollInterval = std::chrono::milliseconds(250);

}  // namespace

Result<std::unique_ptr<AdminServer>> AdminServer::Open(const HttpOptions& options, Runtime& runtime,
                                                       Metrics& metrics) {
  Address address = options.address.value_or(Address{"127.0.0.1", 0});
  ListeningSockets sockets =
      FEDAGG_TRY(ListeningSockets::Bind(address).In("cannot serve HTTP on " + address.ToString()));
  address.port = sockets.port;

  const std::string token = crypto::RandomToken();
  Access access{{token}, options.address.has_value()};
  if (options.admin_token) access.admin_tokens.push_back(*options.admin_token);
  if (ReachesNetwork(address)) {
    LogWarning("whoever reaches {} can read the clients' names, hardware and metrics",
               address.ToString());
  } else {
    access.only_host = address.host;
  }
  if (address.host == "0.0.0.0" || address.host == "::") address.host = "127.0.0.1";

  std::unique_ptr<AdminServer> server(new AdminServer(runtime, metrics, std::move(access)));
  server->url_ = "http://" + address.ToString();
  FEDAGG_TRY(ControlFile{server->url_, token}.Write(server->folder_));
  server->server_ = FEDAGG_TRY(HttpServer::Start(
      std::move(sockets),
      [&routes = server->routes_](const Request& request) { return routes.Handle(request); }));
  if (options.address) LogInfo("the status page is at {}/", server->url_);
  if (options.metrics_address) FEDAGG_TRY(server->ServeMetrics(*options.metrics_address));
  return server;
}

Status AdminServer::ServeMetrics(Address address) {
  ListeningSockets sockets = FEDAGG_TRY(
      ListeningSockets::Bind(address).In("cannot serve metrics on " + address.ToString()));
  address.port = sockets.port;
  metrics_server_ =
      FEDAGG_TRY(HttpServer::Start(std::move(sockets), [this](const Request& request) {
        return routes_.HandlePublic(request);
      }));
  LogInfo("the metrics are at http://{}/metrics", address.ToString());
  return {};
}

void AdminServer::Close() {
  const TimePoint watched = routes_.watched_at();
  for (bool has_seen = watched == TimePoint();
       !has_seen && Clock::now() < watched + kWatcherTimeout;) {
    has_seen = routes_.watched_at() != watched;
    std::this_thread::sleep_for(kWatcherPollInterval);
  }
  server_->StopListening();
  if (metrics_server_ != nullptr) metrics_server_->StopListening();
}

}  // namespace fedagg::http
