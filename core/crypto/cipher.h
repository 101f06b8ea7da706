#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>

struct evp_cipher_ctx_st;  // NOLINT(readability-identifier-naming): OpenSSL's.

// AES-256. Every key must have kKeyBytes bytes.
namespace fedagg::crypto {

// The bytes of AES in counter mode: a cryptographic generator that can start at any position.
class KeyStream {
 public:
  static constexpr size_t kBlockBytes = 16;

  explicit KeyStream(std::string_view key, uint64_t first_block = 0);

  // Fills `out` with the next bytes.
  void Next(std::span<std::byte> out);

 private:
  std::unique_ptr<evp_cipher_ctx_st, void (*)(evp_cipher_ctx_st*)> state_;
};

// AES-GCM with a fixed nonce, so a key must encrypt only one message. The tag follows the text.
inline constexpr size_t kTagBytes = 16;
std::string EncryptOnce(std::string_view key, std::string_view text);

// Returns nothing unless `sealed` is what EncryptOnce made with this key.
std::optional<std::string> Decrypt(std::string_view key, std::string_view sealed);

}  // namespace fedagg::crypto
