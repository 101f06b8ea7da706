#include "server/http/admin_server.h"

#include <thread>

#include "core/log/log.h"
#include "core/net/tls/crypto.h"
#include "server/control/control_file.h"

namespace fedagg::http {
namespace {

// A page asks every one to four seconds, and then for the last attempt.
constexpr Duration kStillWatching = std::chrono::seconds(5);
constexpr Duration kMoment = std::chrono::milliseconds(250);

}  // namespace

Result<std::unique_ptr<AdminServer>> AdminServer::Open(const HttpOptions& options, Runtime& runtime,
                                                       Metrics& metrics) {
  Address address = options.address.value_or(Address{"127.0.0.1", 0});
  ListeningSockets port =
      FEDAGG_TRY(ListeningSockets::Take(address).In("cannot serve HTTP on " + address.ToString()));
  address.port = port.number;

  const std::string token = tls::RandomToken();
  Access access{{token}, options.address.has_value()};
  if (options.admin_token) access.admin_tokens.push_back(*options.admin_token);
  if (ReachesNetwork(address)) {
    LogWarning("whoever reaches {} can read the clients' names, hardware and metrics",
               address.ToString());
  } else {
    access.only_host = address.host;
  }
  if (address.host == "0.0.0.0" || address.host == "::") address.host = "127.0.0.1";

  std::unique_ptr<AdminServer> site(new AdminServer(runtime, metrics, std::move(access)));
  site->url_ = "http://" + address.ToString();
  FEDAGG_TRY(ControlFile{site->url_, token}.Write(site->folder_));
  site->daemon_ = FEDAGG_TRY(HttpServer::Start(
      std::move(port),
      [&routes = site->routes_](const Request& request) { return routes.Answer(request); }));
  if (options.address) LogInfo("the status page is at {}/", site->url_);
  if (options.metrics_address) FEDAGG_TRY(site->ServeMetrics(*options.metrics_address));
  return site;
}

Status AdminServer::ServeMetrics(Address address) {
  ListeningSockets port = FEDAGG_TRY(
      ListeningSockets::Take(address).In("cannot serve metrics on " + address.ToString()));
  address.port = port.number;
  metrics_daemon_ = FEDAGG_TRY(HttpServer::Start(
      std::move(port), [this](const Request& request) { return routes_.AnswerPublic(request); }));
  LogInfo("the metrics are at http://{}/metrics", address.ToString());
  return {};
}

void AdminServer::Close() {
  const TimePoint watched = routes_.watched_at();
  for (bool has_seen = watched == TimePoint();
       !has_seen && Clock::now() < watched + kStillWatching;) {
    has_seen = routes_.watched_at() != watched;
    std::this_thread::sleep_for(kMoment);
  }
  daemon_->Shut();
  if (metrics_daemon_ != nullptr) metrics_daemon_->Shut();
}

}  // namespace fedagg::http
