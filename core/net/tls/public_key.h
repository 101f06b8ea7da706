#pragma once

#include <memory>
#include <string>
#include <string_view>

#include "core/base/result.h"

struct evp_pkey_st;  // NOLINT(readability-identifier-naming): OpenSSL's.

namespace fedagg::tls {

// A public key on an elliptic curve, with which a SuperNode signs its requests.
class PublicKey {
 public:
  static Result<PublicKey> FromPem(std::string_view pem);

  // The SHA-256 of the key's uncompressed point, in hexadecimal.
  const std::string& fingerprint() const { return fingerprint_; }

  // `signature` is ECDSA with SHA-256, in DER.
  bool HasSigned(std::string_view message, std::string_view signature) const;

 private:
  std::shared_ptr<evp_pkey_st> key_;
  std::string fingerprint_;
};

// Returns the same fingerprint for the text of a .pub file from `ssh-keygen -t ecdsa`.
Result<std::string> FingerprintOfOpenSshKey(std::string_view text);

}  // namespace fedagg::tls
