#pragma once

#include <filesystem>
#include <string>
#include <string_view>

#include "core/base/result.h"

// Reading certificates and keys. gRPC reports every fault in them as a failed handshake, so they
// are checked here first, where the cause can be named.
namespace fedagg::tls {

// Both in PEM.
struct KeyPair {
  std::string certificate;
  std::string key;
};

// Fails unless the certificate is valid today and the key is its own.
Result<KeyPair> ReadKeyPair(const std::filesystem::path& certificate,
                            const std::filesystem::path& key);

// Fails for one that is only for a server.
Status CheckIsForClient(std::string_view certificate);

// One or more certificates to trust.
Result<std::string> ReadAuthority(const std::filesystem::path& path);

// The SHA-256 of its DER form, in hexadecimal.
Result<std::string> Fingerprint(std::string_view certificate);

}  // namespace fedagg::tls
