#pragma once

#include <filesystem>
#include <string>
#include <string_view>

#include "core/base/result.h"

// Reading certificates and keys. gRPC reports every problem in these files as a failed handshake,
// so they are checked here first, where the error can name the cause.
namespace fedagg::tls {

// A certificate and its private key, both in PEM.
struct KeyPair {
  std::string certificate;
  std::string key;
};

// Fails unless the certificate is valid now and the key belongs to it.
Result<KeyPair> ReadKeyPair(const std::filesystem::path& certificate,
                            const std::filesystem::path& key);

// Fails for a certificate that only a server may use.
Status CheckIsForClient(std::string_view certificate);

// Reads a PEM file of one or more CA certificates to trust.
Result<std::string> ReadAuthority(const std::filesystem::path& path);

// Returns the SHA-256 of the certificate's DER form, in hexadecimal.
Result<std::string> Fingerprint(std::string_view certificate);

}  // namespace fedagg::tls
