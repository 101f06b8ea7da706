#include "core/net/tls/crypto.h"

#include <openssl/evp.h>
#include <openssl/rand.h>
#include <openssl/sha.h>

#include <array>

#include "core/base/check.h"
#include "core/base/rope.h"
#include "core/text/text.h"

namespace fedagg::tls {

std::string Sha256(std::string_view bytes) {
  std::array<unsigned char, SHA256_DIGEST_LENGTH> hash{};
  FEDAGG_CHECK(EVP_Digest(bytes.data(), bytes.size(), hash.data(), nullptr, EVP_sha256(), nullptr));
  return Hex(AsText(std::as_bytes(std::span(hash))));
}

std::string RandomBytes(size_t count) {
  std::string bytes(count, '\0');
  FEDAGG_CHECK(
      RAND_bytes(reinterpret_cast<unsigned char*>(bytes.data()), static_cast<int>(count)) == 1);
  return bytes;
}

}  // namespace fedagg::tls
