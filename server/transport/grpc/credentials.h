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

// The paths of the server's TLS files.
struct TlsFiles {
  // The contents of the files, in PEM format.
  struct Contents {
    std::string certificate;
    std::string key;
    std::string client_authority;  // Empty if the server has no CA for clients.

    bool operator==(const Contents&) const = default;
  };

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

// The server's TLS credentials. They are reloaded when their files change, so new connections get a
// renewed certificate within seconds. If the new files cannot be used, the last good ones stay in
// use.
class RenewingCredentials {
 public:
  static Result<std::unique_ptr<RenewingCredentials>> Make(TlsFiles files);

  // The result must not outlive this object.
  std::shared_ptr<grpc::ServerCredentials> ForGrpc() const;

 private:
  explicit RenewingCredentials(TlsFiles files);

  Status Install(TlsFiles::Contents contents);
  void Reload();

  const TlsFiles files_;
  // gRPC watches these in-memory files, so it sees only contents that have been checked.
  const Descriptor certificate_;
  const Descriptor key_;
  const Descriptor client_authority_;

  // Only the ticker's thread uses these.
  TlsFiles::Contents installed_;
  std::string last_error_;
  size_t error_repeats_ = 0;

  std::optional<Ticker> ticker_;
};

}  // namespace fedagg
