#pragma once

#include <memory>
#include <optional>
#include <string>

#include "core/base/address.h"
#include "server/http/routes.h"

namespace fedagg::http {

struct SiteOptions {
  std::optional<Address> address;          // Without one, only an admin on this machine gets in.
  std::optional<Address> metrics_address;  // Has only the probes and the public metrics.
  std::optional<std::string> admin_token;  // Beside the one that is made for the run folder.
};

// A run's HTTP server, and the file by which the run folder's owner finds it.
class Site {
 public:
  // `runtime` must outlive it, and be released before it is destroyed.
  static Result<std::unique_ptr<Site>> Open(const SiteOptions& options, Runtime& runtime);

  // As this machine reaches it.
  const std::string& url() const { return url_; }

  // Lets a page that is watching see how the run ended, then frees the ports.
  void Close();

 private:
  Site(Runtime& runtime, Access access)
      : folder_(runtime.folder()), routes_(runtime, std::move(access)) {}

  Status ServeMetrics(Address address);

  std::filesystem::path folder_;
  std::string url_;
  Routes routes_;
  std::unique_ptr<Daemon> daemon_;
  std::unique_ptr<Daemon> metrics_daemon_;  // Null without a metrics address.
};

}  // namespace fedagg::http
