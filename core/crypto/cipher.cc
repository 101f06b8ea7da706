#include "core/crypto/cipher.h"

#include <openssl/evp.h>

#include <algorithm>
#include <array>

#include "core/base/check.h"
#include "core/crypto/openssl.h"
#include "core/crypto/secret_random.h"

namespace fedagg::crypto {
namespace {

using Cipher = Owned<EVP_CIPHER_CTX, EVP_CIPHER_CTX_free>;

Cipher StartGcm(std::string_view key, bool encrypts) {
  constexpr std::array<unsigned char, 12> kNonce{};
  Cipher cipher(EVP_CIPHER_CTX_new());
  FEDAGG_CHECK(key.size() == kKeyBytes && cipher != nullptr &&
               EVP_CipherInit(cipher.get(), EVP_aes_256_gcm(), In(key), kNonce.data(), encrypts));
  return cipher;
}

}  // namespace

KeyStream::KeyStream(std::string_view key, uint64_t first_block)
    : state_(EVP_CIPHER_CTX_new(), EVP_CIPHER_CTX_free) {
  std::array<unsigned char, kBlockBytes> counter{};  // It is big-endian.
  for (size_t i = 0; i < sizeof(first_block); ++i) {
    counter[kBlockBytes - 1 - i] = static_cast<unsigned char>(first_block >> (8 * i));
  }
  FEDAGG_CHECK(key.size() == kKeyBytes && state_ != nullptr &&
               EVP_EncryptInit(state_.get(), EVP_aes_256_ctr(), In(key), counter.data()));
}

// The stream is the encryption of zeros.
void KeyStream::Next(std::span<std::byte> out) {
  static constexpr std::array<unsigned char, 8192> kZeros{};
  for (int written = 0; !out.empty(); out = out.subspan(written)) {
    const int count = static_cast<int>(std::min(out.size(), kZeros.size()));
    FEDAGG_CHECK(EVP_EncryptUpdate(state_.get(), reinterpret_cast<unsigned char*>(out.data()),
                                   &written, kZeros.data(), count));
  }
}

std::string EncryptOnce(std::string_view key, std::string_view text) {
  const Cipher cipher = StartGcm(key, true);
  std::string sealed(text.size() + kTagBytes, '\0');
  int written = 0;
  unsigned char* const tag = Out(sealed) + text.size();
  FEDAGG_CHECK(EVP_EncryptUpdate(cipher.get(), Out(sealed), &written, In(text), IntSize(text)) &&
               EVP_EncryptFinal_ex(cipher.get(), tag, &written) &&
               EVP_CIPHER_CTX_ctrl(cipher.get(), EVP_CTRL_GCM_GET_TAG, kTagBytes, tag));
  return sealed;
}

std::optional<std::string> Decrypt(std::string_view key, std::string_view sealed) {
  if (sealed.size() < kTagBytes) return std::nullopt;
  const Cipher cipher = StartGcm(key, false);
  std::string text(sealed.size() - kTagBytes, '\0');
  std::string tag(sealed.substr(text.size()));
  int written = 0;
  const bool is_authentic =
      EVP_DecryptUpdate(cipher.get(), Out(text), &written, In(sealed), IntSize(text)) &&
      EVP_CIPHER_CTX_ctrl(cipher.get(), EVP_CTRL_GCM_SET_TAG, kTagBytes, tag.data()) &&
      EVP_DecryptFinal_ex(cipher.get(), Out(tag), &written) > 0;
  return is_authentic ? std::optional(text) : std::nullopt;
}

}  // namespace fedagg::crypto
