#pragma once

#include <memory>
#include <optional>
#include <string>

#include "core/net/address.h"
#include "server/config/server_config.h"
#include "server/http/routes.h"

namespace fedagg::http {

// A run's HTTP servers: one for the status and for commands, and optionally one for --metrics.
class AdminServer {
 public:
  // Starts the servers, and writes the URL and a new admin token to control.json in the run folder.
  // `runtime` and `metrics` must outlive this object. Call Runtime::Release before destroying it,
  // because the destructor waits for the commands that are in progress.
  static Result<std::unique_ptr<AdminServer>> Open(const HttpOptions& options, Runtime& runtime,
                                                   Metrics& metrics);

  // The URL at which this machine reaches the status and the commands.
  const std::string& url() const { return url_; }

  // Frees the ports. If a status page is open, first waits up to 5 s for its next poll, so that it
  // can show how the run ended.
  void Close();

 private:
  AdminServer(Runtime& runtime, Metrics& metrics, Access access)
      : folder_(runtime.folder()), routes_(runtime, metrics, std::move(access)) {}

  Status ServeMetrics(Address address);

  std::filesystem::path folder_;
  std::string url_;
  Routes routes_;
  std::unique_ptr<HttpServer> server_;
  std::unique_ptr<HttpServer> metrics_server_;  // Null without --metrics.
};

}  // namespace fedagg::http
