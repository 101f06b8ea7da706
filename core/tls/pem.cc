#include "core/tls/pem.h"

#include <openssl/err.h>
#include <openssl/pem.h>
#include <openssl/sha.h>
#include <openssl/x509v3.h>

#include <array>

#include <fmt/chrono.h>
#include <fmt/ranges.h>

#include "core/base/file.h"
#include "core/base/text.h"
#include "core/tls/openssl.h"

namespace fedagg::tls {
namespace {

constexpr size_t kMaxPemBytes = size_t{1} << 20;

// gRPC's threads may still be ending at exit, so OpenSSL must not be taken down then.
[[maybe_unused]] const int kStaysUp = OPENSSL_init_crypto(OPENSSL_INIT_NO_ATEXIT, nullptr);

Bio Reading(std::string_view text) {
  return Bio(BIO_new_mem_buf(text.data(), static_cast<int>(text.size())));
}

// Left alone, OpenSSL would ask at the terminal.
int NoPassword(char*, int, int, void*) { return -1; }

std::string DateOf(const ASN1_TIME* time) {
  std::tm parts{};
  ASN1_TIME_to_tm(time, &parts);
  return fmt::format("{:%Y-%m-%d %H:%M} UTC", parts);
}

Status CheckDates(const X509& certificate) {
  if (const ASN1_TIME* end = X509_get0_notAfter(&certificate); X509_cmp_current_time(end) < 0) {
    return Fail("the certificate expired on {}", DateOf(end));
  }
  if (const ASN1_TIME* start = X509_get0_notBefore(&certificate);
      X509_cmp_current_time(start) > 0) {
    return Fail("the certificate is not valid until {}", DateOf(start));
  }
  return {};
}

}  // namespace

Result<Certificate> ParseCertificate(std::string_view pem) {
  Certificate certificate(PEM_read_bio_X509(Reading(pem).get(), nullptr, NoPassword, nullptr));
  ERR_clear_error();
  if (certificate == nullptr) return Fail("it holds no certificate in PEM");
  return certificate;
}

Result<Key> ParseKey(std::string_view pem) {
  Key key(PEM_read_bio_PrivateKey(Reading(pem).get(), nullptr, NoPassword, nullptr));
  ERR_clear_error();
  if (key == nullptr) return Fail("it holds no private key in PEM, or one with a password");
  return key;
}

Result<KeyPair> ReadKeyPair(const std::filesystem::path& certificate,
                            const std::filesystem::path& key) {
  KeyPair pair;
  pair.certificate = FEDAGG_TRY(File::ReadAll(certificate, kMaxPemBytes));
  pair.key = FEDAGG_TRY(File::ReadAll(key, kMaxPemBytes));
  const Certificate parsed =
      FEDAGG_TRY(ParseCertificate(pair.certificate).In(certificate.string()));
  const Key parsed_key = FEDAGG_TRY(ParseKey(pair.key).In(key.string()));
  FEDAGG_TRY(CheckDates(*parsed).In(certificate.string()));
  if (X509_check_private_key(parsed.get(), parsed_key.get()) == 1) return pair;
  ERR_clear_error();
  return Fail("the key {} does not match the certificate {}", key.string(), certificate.string());
}

Status CheckIsForClient(std::string_view certificate) {
  const Certificate parsed = FEDAGG_TRY(ParseCertificate(certificate));
  if (X509_check_purpose(parsed.get(), X509_PURPOSE_SSL_CLIENT, 0) == 1) return {};
  return Fail("this certificate is not for a client");
}

Result<std::string> ReadAuthority(const std::filesystem::path& path) {
  std::string pem = FEDAGG_TRY(File::ReadAll(path, kMaxPemBytes));
  FEDAGG_TRY(ParseCertificate(pem).In(path.string()));
  return pem;
}

Result<std::string> Fingerprint(std::string_view certificate) {
  const Certificate parsed = FEDAGG_TRY(ParseCertificate(certificate));
  std::array<unsigned char, SHA256_DIGEST_LENGTH> hash{};
  FEDAGG_CHECK(X509_digest(parsed.get(), EVP_sha256(), hash.data(), nullptr));
  return Hex(AsText(std::as_bytes(std::span(hash))));
}

}  // namespace fedagg::tls
