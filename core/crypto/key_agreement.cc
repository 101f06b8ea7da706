#include "core/crypto/key_agreement.h"

#include <openssl/err.h>
#include <openssl/evp.h>
#include <openssl/kdf.h>

#include "core/base/check.h"
#include "core/crypto/openssl.h"
#include "core/crypto/secret_random.h"

namespace fedagg::crypto {
namespace {

using Key = Owned<EVP_PKEY, EVP_PKEY_free>;
using KeyContext = Owned<EVP_PKEY_CTX, EVP_PKEY_CTX_free>;

Key LoadPrivateKey(std::string_view bytes) {
  Key key(EVP_PKEY_new_raw_private_key(EVP_PKEY_X25519, nullptr, In(bytes), bytes.size()));
  FEDAGG_CHECK(key != nullptr);
  return key;
}

std::string Hkdf(std::string_view secret, std::string_view purpose) {
  const KeyContext context(EVP_PKEY_CTX_new_id(EVP_PKEY_HKDF, nullptr));
  std::string key(kKeyBytes, '\0');
  size_t size = key.size();
  FEDAGG_CHECK(context != nullptr && EVP_PKEY_derive_init(context.get()) > 0 &&
               EVP_PKEY_CTX_set_hkdf_md(context.get(), EVP_sha256()) > 0 &&
               EVP_PKEY_CTX_set1_hkdf_key(context.get(), In(secret), IntSize(secret)) > 0 &&
               EVP_PKEY_CTX_add1_hkdf_info(context.get(), In(purpose), IntSize(purpose)) > 0 &&
               EVP_PKEY_derive(context.get(), Out(key), &size) > 0);
  return key;
}

}  // namespace

std::string PublicKeyOf(std::string_view private_key) {
  std::string bytes(kKeyBytes, '\0');
  size_t size = bytes.size();
  FEDAGG_CHECK(EVP_PKEY_get_raw_public_key(LoadPrivateKey(private_key).get(), Out(bytes), &size));
  return bytes;
}

// OpenSSL refuses the few points that would give a secret of zero.
std::optional<std::string> AgreeOnKey(std::string_view private_key, std::string_view public_key,
                                      std::string_view purpose) {
  const Key own = LoadPrivateKey(private_key);
  const Key other(
      EVP_PKEY_new_raw_public_key(EVP_PKEY_X25519, nullptr, In(public_key), public_key.size()));
  const KeyContext context(EVP_PKEY_CTX_new(own.get(), nullptr));
  std::string secret(kKeyBytes, '\0');
  size_t size = secret.size();
  if (other != nullptr && context != nullptr && EVP_PKEY_derive_init(context.get()) > 0 &&
      EVP_PKEY_derive_set_peer(context.get(), other.get()) > 0 &&
      EVP_PKEY_derive(context.get(), Out(secret), &size) > 0) {
    return Hkdf(secret, purpose);
  }
  ERR_clear_error();  // Otherwise this thread's next TLS call would report the error as its own.
  return std::nullopt;
}

bool IsUsablePublicKey(std::string_view public_key) {
  return AgreeOnKey(RandomKey(), public_key, "a trial").has_value();
}

}  // namespace fedagg::crypto
