#pragma once

#include <filesystem>
#include <memory>
#include <optional>
#include <string>

#include "core/concurrency/ticker.h"
#include "core/io/file.h"

namespace grpc {
class ServerCredentials;
}  // namespace grpc

namespace fedagg {

struct TlsFiles {
  // What the files hold, in PEM.
  struct Contents {
    std::string certificate;
    std::string key;
    std::string client_authority;  // Empty if there is none.

    bool operator==(const Contents&) const = default;
  };

  // Fails, with the cause, unless the certificate is valid today and the key is its own.
  Result<Contents> Read() const;

  // A pipe can be read only once.
  bool AreRegularFiles() const;

  std::filesystem::path certificate;
  std::filesystem::path key;
  std::optional<std::filesystem::path>
      client_authority;  // Without it, no client is asked for a certificate.
  Contents at_start;
};

// The server's TLS credentials, which follow their files. New connections get a renewed certificate
// within seconds. Files that cannot be used leave the last good ones in force.
class RenewingCredentials {
 public:
  static Result<std::unique_ptr<RenewingCredentials>> Make(TlsFiles files);

  // It must not outlive this.
  std::shared_ptr<grpc::ServerCredentials> ForGrpc() const;

 private:
  explicit RenewingCredentials(TlsFiles files);

  Status Install(TlsFiles::Contents contents);
  void Reload();

  const TlsFiles files_;
  // Files in memory. gRPC watches these, so it sees only contents that have been checked.
  const Descriptor certificate_;
  const Descriptor key_;
  const Descriptor client_authority_;

  // Used by the ticker.
  TlsFiles::Contents installed_;
  std::string last_error_;
  size_t times_seen_ = 0;

  std::optional<Ticker> ticker_;
};

}  // namespace fedagg
