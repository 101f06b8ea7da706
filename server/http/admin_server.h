#pragma once

#include <memory>
#include <optional>
#include <string>

#include "core/net/address.h"
#include "server/config/server_config.h"
#include "server/http/routes.h"

namespace fedagg::http {

// A run's HTTP server, and the file by which the run folder's owner finds it.
class AdminServer {
 public:
  // `runtime` must outlive it, and be released before it is destroyed.
  static Result<std::unique_ptr<AdminServer>> Open(const HttpOptions& options, Runtime& runtime,
                                                   Metrics& metrics);

  // As this machine reaches it.
  const std::string& url() const { return url_; }

  // Lets a page that is watching see how the run ended, then frees the ports.
  void Close();

 private:
  AdminServer(Runtime& runtime, Metrics& metrics, Access access)
      : folder_(runtime.folder()), routes_(runtime, metrics, std::move(access)) {}

  Status ServeMetrics(Address address);

  std::filesystem::path folder_;
  std::string url_;
  Routes routes_;
  std::unique_ptr<HttpServer> daemon_;
  std::unique_ptr<HttpServer> metrics_daemon_;  // Null without a metrics address.
};

}  // namespace fedagg::http
