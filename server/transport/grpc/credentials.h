#pragma once

#include <memory>
#include <optional>

#include "core/io/file.h"
#include "server/transport/tcp/tls_files.h"

namespace grpc {
class ServerCredentials;
}  // namespace grpc

namespace fedagg {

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

  Status Install(const TlsFiles::Contents& contents) const;

  const TlsFiles files_;
  // gRPC watches these in-memory files, so it sees only contents that have been checked.
  const Descriptor certificate_;
  const Descriptor key_;
  const Descriptor client_authority_;

  std::optional<TlsFilesWatch> watch_;
};

}  // namespace fedagg
