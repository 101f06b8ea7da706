#pragma once

#include <filesystem>
#include <functional>
#include <optional>
#include <string>

#include "core/concurrency/ticker.h"
#include "server/config/security.h"

namespace fedagg {

inline constexpr auto kTlsReloadInterval = std::chrono::seconds(1);

// The paths of the server's TLS files.
struct TlsFiles {
  // The contents of the files, in PEM format.
  struct Contents {
    std::string certificate;
    std::string key;
    std::string client_authority;  // Empty if the server has no CA for clients.

    bool operator==(const Contents&) const = default;
  };

  // Reads the files that the options name. Returns nothing if they ask for no TLS.
  static Result<std::optional<TlsFiles>> Of(const SecurityOptions& security);

  // Fails unless the certificate is valid today and the key belongs to it.
  Result<Contents> Read() const;

  // Only regular files can be reloaded. A pipe can be read only once.
  bool AreRegularFiles() const;

  std::filesystem::path certificate;
  std::filesystem::path key;
  // Without this CA, the server asks no client for a certificate.
  std::optional<std::filesystem::path> client_authority;
  Contents at_start;
};

// Notices when the TLS files change, and has the new contents installed. If they cannot be used, it
// logs a warning, and the last good contents stay in use.
class TlsFilesWatch {
 public:
  using Install = std::function<Status(const TlsFiles::Contents&)>;

  // `install` is called on a thread of this object.
  TlsFilesWatch(TlsFiles files, Install install);

 private:
  void Reload();

  const TlsFiles files_;
  const Install install_;
  TlsFiles::Contents installed_ = files_.at_start;
  std::string last_error_;
  size_t error_repeats_ = 0;
  std::optional<Ticker> ticker_;
};

}  // namespace fedagg
