#pragma once

#include <memory>
#include <optional>
#include <string>

#include "core/base/address.h"
#include "server/http/routes.h"

namespace fedagg::http {

struct SiteOptions {
  std::optional<Address> address;          // Without one, only an admin on this machine gets in.
  std::optional<std::string> admin_token;  // Beside the one that is made for the run folder.
};

// A run's HTTP server, and the file by which the run folder's owner finds it.
class Site {
 public:
  // `runtime` must outlive it, and be released before it is destroyed.
  static Result<std::unique_ptr<Site>> Open(const SiteOptions& options, Runtime& runtime);

  // As this machine reaches it.
  const std::string& url() const { return url_; }

  // Lets a page that is watching see how the run ended, then frees the port.
  void Close();

 private:
  Site(Runtime& runtime, Access access)
      : folder_(runtime.folder()), routes_(runtime, std::move(access)) {}

  std::filesystem::path folder_;
  std::string url_;
  Routes routes_;
  std::unique_ptr<Daemon> daemon_;
};

}  // namespace fedagg::http
