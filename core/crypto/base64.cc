#include "core/crypto/base64.h"

#include <openssl/evp.h>

#include "core/crypto/openssl.h"

namespace fedagg::crypto {

std::optional<std::string> DecodeBase64(std::string_view text) {
  std::string bytes(text.size(), '\0');
  const int size = EVP_DecodeBlock(Out(bytes), In(text), IntSize(text));
  const int padding = text.ends_with("==") ? 2 : text.ends_with('=') ? 1 : 0;
  if (size < padding) return std::nullopt;
  bytes.resize(size - padding);
  return bytes;
}

}  // namespace fedagg::crypto
