#include "core/net/tls/crypto.h"

#include <openssl/evp.h>
#include <openssl/rand.h>
#include <openssl/sha.h>

#include <array>

#include "core/base/check.h"
#include "core/base/rope.h"
#include "core/net/tls/openssl.h"
#include "core/text/text.h"

namespace fedagg::tls {

std::string Sha256(std::string_view bytes) { return Sha256(bytes, {}); }

std::string Sha256(std::string_view first, std::string_view rest) {
  std::array<unsigned char, SHA256_DIGEST_LENGTH> hash{};
  const Owned<EVP_MD_CTX, EVP_MD_CTX_free> state(EVP_MD_CTX_new());
  FEDAGG_CHECK(state != nullptr && EVP_DigestInit(state.get(), EVP_sha256()) &&
               EVP_DigestUpdate(state.get(), first.data(), first.size()) &&
               EVP_DigestUpdate(state.get(), rest.data(), rest.size()) &&
               EVP_DigestFinal(state.get(), hash.data(), nullptr));
  return Hex(AsText(std::as_bytes(std::span(hash))));
}

std::optional<std::string> DecodeBase64(std::string_view text) {
  std::string bytes(text.size(), '\0');
  const int size = EVP_DecodeBlock(reinterpret_cast<unsigned char*>(bytes.data()),
                                   reinterpret_cast<const unsigned char*>(text.data()),
                                   static_cast<int>(text.size()));
  const int padding = text.ends_with("==") ? 2 : text.ends_with('=') ? 1 : 0;
  if (size < padding) return std::nullopt;
  bytes.resize(size - padding);
  return bytes;
}

std::string RandomBytes(size_t count) {
  std::string bytes(count, '\0');
  FEDAGG_CHECK(
      RAND_bytes(reinterpret_cast<unsigned char*>(bytes.data()), static_cast<int>(count)) == 1);
  return bytes;
}

}  // namespace fedagg::tls
