#include "core/crypto/hash.h"

#include <openssl/evp.h>
#include <openssl/sha.h>

#include <fstream>

#include "core/crypto/openssl.h"
#include "core/io/file.h"
#include "core/text/text.h"

namespace fedagg::crypto {

Hasher::Hasher() : state_(EVP_MD_CTX_new(), EVP_MD_CTX_free) {
  FEDAGG_CHECK(state_ != nullptr && EVP_DigestInit(state_.get(), EVP_sha256()));
}

Hasher& Hasher::Add(std::string_view bytes) {
  FEDAGG_CHECK(EVP_DigestUpdate(state_.get(), bytes.data(), bytes.size()));
  return *this;
}

std::string Hasher::Finish() {
  std::string hash(SHA256_DIGEST_LENGTH, '\0');
  FEDAGG_CHECK(EVP_DigestFinal(state_.get(), Out(hash), nullptr));
  return Hex(hash);
}

Result<std::string> Sha256OfFile(const std::filesystem::path& path) {
  std::ifstream file(path, std::ios::binary);
  Hasher hasher;
  for (std::string piece(size_t{128} << 10, '\0'); file;) {
    file.read(piece.data(), std::ssize(piece));
    hasher.Add({piece.data(), static_cast<size_t>(file.gcount())});
  }
  if (!file.eof()) return Fail("cannot read {}: {}", path.string(), ErrnoText());
  return hasher.Finish();
}

}  // namespace fedagg::crypto
