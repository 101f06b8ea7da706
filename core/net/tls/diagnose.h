#pragma once

#include <optional>
#include <string>

#include "core/net/address.h"
#include "core/net/tls/pem.h"

namespace fedagg::tls {

// A client's TLS settings: the CAs that it trusts, and its own certificate if it has one.
struct ClientSettings {
  // Reads and checks the files. Any path may be empty, but the certificate and the key must be
  // given together.
  static Result<ClientSettings> Read(const std::filesystem::path& ca,
                                     const std::filesystem::path& certificate,
                                     const std::filesystem::path& key);

  std::string authority;  // In PEM. If empty, the system's CAs are trusted.
  std::optional<KeyPair> own;
};

// Tries a TLS handshake with a server that gRPC or libmosquitto could not connect to. Returns the
// cause if it is one that a retry will not fix. For a client without TLS, `settings` is empty.
std::optional<Error> Diagnose(const Address& server, const std::optional<ClientSettings>& settings);

}  // namespace fedagg::tls
