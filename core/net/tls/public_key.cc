#include "core/net/tls/public_key.h"

#include <openssl/core_names.h>
#include <openssl/err.h>
#include <openssl/pem.h>

#include <array>

#include "core/crypto/base64.h"
#include "core/crypto/hash.h"
#include "core/net/tls/openssl.h"
#include "core/text/text.h"

namespace fedagg::tls {
namespace {

const unsigned char* Unsigned(std::string_view bytes) {
  return reinterpret_cast<const unsigned char*>(bytes.data());
}

// Removes and returns a string of the SSH wire format. Returns an empty string if there is none.
std::string_view TakeSshString(std::string_view& bytes) {
  if (bytes.size() < 4) return {};
  size_t size = 0;
  for (const char byte : bytes.substr(0, 4)) size = size << 8 | static_cast<uint8_t>(byte);
  bytes.remove_prefix(4);
  if (size > bytes.size()) return {};
  return std::exchange(bytes, bytes.substr(size)).substr(0, size);
}

}  // namespace

Result<PublicKey> PublicKey::FromPem(std::string_view pem) {
  const Bio text(BIO_new_mem_buf(pem.data(), static_cast<int>(pem.size())));
  const auto no_password = [](char*, int, int, void*) { return -1; };
  PublicKey parsed;
  parsed.key_ = Key(PEM_read_bio_PUBKEY(text.get(), nullptr, no_password, nullptr));
  std::array<unsigned char, 256> point{};
  size_t size = 0;
  const bool is_usable =
      parsed.key_ != nullptr && EVP_PKEY_is_a(parsed.key_.get(), "EC") == 1 &&
      EVP_PKEY_get_octet_string_param(parsed.key_.get(), OSSL_PKEY_PARAM_ENCODED_PUBLIC_KEY,
                                      point.data(), point.size(), &size) == 1;
  ERR_clear_error();
  if (!is_usable) return Fail("its public key is not an elliptic-curve key in PEM");
  parsed.fingerprint_ = crypto::Sha256({reinterpret_cast<const char*>(point.data()), size});
  return parsed;
}

bool PublicKey::HasSigned(std::string_view message, std::string_view signature) const {
  const Owned<EVP_MD_CTX, EVP_MD_CTX_free> state(EVP_MD_CTX_new());
  const bool is_valid =
      EVP_DigestVerifyInit(state.get(), nullptr, EVP_sha256(), nullptr, key_.get()) == 1 &&
      EVP_DigestVerify(state.get(), Unsigned(signature), signature.size(), Unsigned(message),
                       message.size()) == 1;
  ERR_clear_error();
  return is_valid;
}

Result<std::string> FingerprintOfOpenSshKey(std::string_view text) {
  text = Trim(WithoutByteOrderMark(text));
  if (text.find("PRIVATE KEY") != text.npos) {
    return Fail("this is a private key, which stays at its site: give the .pub file");
  }
  const std::string_view type = text.substr(0, text.find_first_of(" \t"));
  const std::string_view rest = Trim(text.substr(type.size()));
  const std::string blob =
      crypto::DecodeBase64(rest.substr(0, rest.find_first_of(" \t"))).value_or("");
  std::string_view fields = blob;
  if (type.starts_with("ecdsa-sha2-") && TakeSshString(fields) == type &&
      !TakeSshString(fields).empty()) {
    if (const std::string_view point = TakeSshString(fields); !point.empty())
      return crypto::Sha256(point);
  }
  return Fail("this is not a public key from 'ssh-keygen -t ecdsa -b 384', saved as UTF-8");
}

}  // namespace fedagg::tls
