#include "core/net/tls/pem.h"

#include <openssl/err.h>
#include <openssl/pem.h>
#include <openssl/sha.h>
#include <openssl/x509v3.h>

#include <algorithm>
#include <array>
#include <vector>

#include <fmt/chrono.h>
#include <fmt/ranges.h>

#include "core/io/file.h"
#include "core/net/tls/openssl.h"
#include "core/text/text.h"
#include "core/text/unicode.h"

namespace fedagg::tls {
namespace {

constexpr size_t kMaxPemBytes = size_t{1} << 20;

// gRPC's threads may still be running when the process exits, so OpenSSL must not free its state
// then.
[[maybe_unused]] const int kNoCleanupAtExit = OPENSSL_init_crypto(OPENSSL_INIT_NO_ATEXIT, nullptr);

Bio MemoryBio(std::string_view text) {
  return Bio(BIO_new_mem_buf(text.data(), static_cast<int>(text.size())));
}

// Without this callback, OpenSSL would ask for a password at the terminal.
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

// Fails, with the reason, if the file was saved in a form that OpenSSL cannot read as PEM.
// Converting the text here would not be enough, because libcurl and libmosquitto read these files
// themselves.
Status CheckPemEncoding(std::string_view bytes) {
  const Certificate certificate(d2i_X509_bio(MemoryBio(bytes).get(), nullptr));
  const Key key(d2i_PrivateKey_bio(MemoryBio(bytes).get(), nullptr));
  ERR_clear_error();
  if (certificate != nullptr || key != nullptr) {
    return Fail("it is DER, not PEM: convert it with 'openssl {} -inform der -in FILE -out NEW'",
                certificate != nullptr ? "x509" : "pkey");
  }
  const std::string text = FEDAGG_TRY(DecodeText(bytes));
  if (bytes.find("-----\r") != bytes.npos && bytes.find("-----\r\n") == bytes.npos) {
    return Fail("its lines end with a lone carriage return: save it with LF or CRLF");
  }
  for (size_t number = 0; const std::string_view line : SplitLines(text)) {
    FEDAGG_TRY(CheckSpacesArePlain(line).In(fmt::format("line {}", ++number)));
  }
  return {};
}

// Returns `failure` as an error, and adds the reason if CheckPemEncoding finds one.
Error WithEncodingError(std::string_view failure, std::string_view bytes) {
  const Status encoding = CheckPemEncoding(bytes);
  return encoding.ok() ? Fail("{}", failure) : Fail("{}; {}", failure, encoding.error().message);
}

}  // namespace

Result<std::vector<Certificate>> ParseCertificates(std::string_view pem) {
  const Bio input = MemoryBio(pem);
  std::vector<Certificate> certificates;
  while (X509* next = PEM_read_bio_X509(input.get(), nullptr, NoPassword, nullptr)) {
    certificates.emplace_back(next);
  }
  const bool at_end = ERR_GET_REASON(ERR_peek_last_error()) == PEM_R_NO_START_LINE;
  ERR_clear_error();
  if (certificates.empty()) return WithEncodingError("it holds no certificate in PEM", pem);
  if (at_end) return certificates;
  return WithEncodingError(fmt::format("its certificate {} is damaged", certificates.size() + 1),
                           pem);
}

Result<Certificate> ParseCertificate(std::string_view pem) {
  Certificate certificate(PEM_read_bio_X509(MemoryBio(pem).get(), nullptr, NoPassword, nullptr));
  ERR_clear_error();
  if (certificate == nullptr) return Fail("it holds no certificate in PEM");
  return certificate;
}

Result<Key> ParseKey(std::string_view pem) {
  Key key(PEM_read_bio_PrivateKey(MemoryBio(pem).get(), nullptr, NoPassword, nullptr));
  ERR_clear_error();
  if (key != nullptr) return key;
  return WithEncodingError("it holds no private key in PEM, or one with a password", pem);
}

Result<KeyPair> ReadKeyPair(const std::filesystem::path& certificate,
                            const std::filesystem::path& key) {
  KeyPair pair;
  pair.certificate = FEDAGG_TRY(File::ReadAll(certificate, kMaxPemBytes));
  pair.key = FEDAGG_TRY(File::ReadAll(key, kMaxPemBytes));
  const std::vector<Certificate> chain =
      FEDAGG_TRY(ParseCertificates(pair.certificate).In(certificate.string()));
  const Key parsed_key = FEDAGG_TRY(ParseKey(pair.key).In(key.string()));
  FEDAGG_TRY(CheckDates(*chain.front()).In(certificate.string()));
  const auto own = std::ranges::find_if(chain, [&](const Certificate& candidate) {
    return X509_check_private_key(candidate.get(), parsed_key.get()) == 1;
  });
  ERR_clear_error();
  if (own == chain.begin()) return pair;
  if (own != chain.end()) {
    return Fail(
        "{}: the chain is out of order: certificate {} belongs to the key, so it must be first",
        certificate.string(), own - chain.begin() + 1);
  }
  return Fail("the key {} does not match the certificate {}", key.string(), certificate.string());
}

Status CheckIsForClient(std::string_view certificate) {
  const Certificate parsed = FEDAGG_TRY(ParseCertificate(certificate));
  if (X509_check_purpose(parsed.get(), X509_PURPOSE_SSL_CLIENT, 0) == 1) return {};
  return Fail("this certificate is not for a client");
}

Result<std::string> ReadAuthority(const std::filesystem::path& path) {
  std::string pem = FEDAGG_TRY(File::ReadAll(path, kMaxPemBytes));
  FEDAGG_TRY(ParseCertificates(pem).In(path.string()));
  return pem;
}

Result<std::string> Fingerprint(std::string_view certificate) {
  const Certificate parsed = FEDAGG_TRY(ParseCertificate(certificate));
  std::array<unsigned char, SHA256_DIGEST_LENGTH> hash{};
  FEDAGG_CHECK(X509_digest(parsed.get(), EVP_sha256(), hash.data(), nullptr));
  return Hex(AsText(std::as_bytes(std::span(hash))));
}

}  // namespace fedagg::tls
