#include "core/net/tls/issue.h"

#include <openssl/bn.h>
#include <openssl/err.h>
#include <openssl/pem.h>
#include <openssl/x509v3.h>

#include <utility>

#include <fmt/ranges.h>

#include "core/crypto/hash.h"
#include "core/crypto/secret_random.h"
#include "core/net/tls/openssl.h"

namespace fedagg::tls {
namespace {

using Extensions = std::vector<std::pair<int, std::string>>;

constexpr long kBackdateSeconds = 3600;

Error Failure() {
  const char* const reason = ERR_reason_error_string(ERR_peek_error());
  ERR_clear_error();
  return Fail("cannot make a certificate: {}", reason != nullptr ? reason : "OpenSSL failed");
}

template <typename Writer>
std::string ToPem(Writer write) {
  const Bio memory(BIO_new(BIO_s_mem()));
  FEDAGG_CHECK(write(memory.get()) == 1);
  char* text = nullptr;
  const long size = BIO_get_mem_data(memory.get(), &text);
  return {text, static_cast<size_t>(size)};
}

bool SetBasicFields(X509* certificate, std::string_view name, Duration lifetime) {
  const Owned<BIGNUM, BN_free> serial(BN_new());
  return X509_set_version(certificate, X509_VERSION_3) == 1 &&
         BN_rand(serial.get(), 127, BN_RAND_TOP_ONE, BN_RAND_BOTTOM_ANY) == 1 &&
         BN_to_ASN1_INTEGER(serial.get(), X509_get_serialNumber(certificate)) != nullptr &&
         X509_gmtime_adj(X509_getm_notBefore(certificate), -kBackdateSeconds) != nullptr &&
         X509_gmtime_adj(X509_getm_notAfter(certificate), static_cast<long>(Seconds(lifetime))) !=
             nullptr &&
         X509_NAME_add_entry_by_NID(X509_get_subject_name(certificate), NID_commonName,
                                    MBSTRING_UTF8,
                                    reinterpret_cast<const unsigned char*>(name.data()),
                                    static_cast<int>(name.size()), -1, 0) == 1;
}

// If `authority` is null, the certificate is self-signed.
Result<KeyPair> Issue(const KeyPair* authority, std::string_view name, Extensions extensions,
                      Duration lifetime) {
  const Key key(EVP_PKEY_Q_keygen(nullptr, nullptr, "EC", "P-256"));
  const Certificate certificate(X509_new());
  Certificate parent;
  Key parent_key;
  if (authority != nullptr) {
    parent = FEDAGG_TRY(ParseCertificate(authority->certificate));
    parent_key = FEDAGG_TRY(ParseKey(authority->key));
    extensions.insert(extensions.end(), {{NID_basic_constraints, "critical,CA:FALSE"},
                                         {NID_key_usage, "critical,digitalSignature"},
                                         {NID_authority_key_identifier, "keyid"}});
  }
  extensions.emplace_back(NID_subject_key_identifier, "hash");
  X509* const issuer = parent != nullptr ? parent.get() : certificate.get();
  if (key == nullptr || !SetBasicFields(certificate.get(), name, lifetime) ||
      X509_set_pubkey(certificate.get(), key.get()) != 1 ||
      X509_set_issuer_name(certificate.get(), X509_get_subject_name(issuer)) != 1) {
    return Failure();
  }
  X509V3_CTX context{};
  X509V3_set_ctx(&context, issuer, certificate.get(), nullptr, nullptr, 0);
  for (const auto& [id, value] : extensions) {
    const Owned<X509_EXTENSION, X509_EXTENSION_free> extension(
        X509V3_EXT_conf_nid(nullptr, &context, id, value.c_str()));
    if (extension == nullptr || X509_add_ext(certificate.get(), extension.get(), -1) != 1) {
      return Failure();
    }
  }
  EVP_PKEY* const signer = parent != nullptr ? parent_key.get() : key.get();
  if (X509_sign(certificate.get(), signer, EVP_sha256()) == 0) return Failure();
  return KeyPair{ToPem([&](BIO* out) { return PEM_write_bio_X509(out, certificate.get()); }),
                 ToPem([&](BIO* out) {
                   return PEM_write_bio_PrivateKey(out, key.get(), nullptr, nullptr, 0, nullptr,
                                                   nullptr);
                 })};
}

Result<std::string> AlternativeName(const std::string& host) {
  if (Owned<ASN1_OCTET_STRING, ASN1_OCTET_STRING_free>(a2i_IPADDRESS(host.c_str()))) {
    return "IP:" + host;
  }
  constexpr std::string_view kLetters =
      "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789-_.*";
  if (host.empty() || host.find_first_not_of(kLetters) != std::string::npos) {
    return Fail("'{}' is not a host name or an IP address, without a port", host);
  }
  return "DNS:" + host;
}

}  // namespace

// The name has a random part, so that two CAs are never confused with each other.
Result<KeyPair> MakeAuthority(Duration lifetime) {
  return Issue(nullptr, "fedagg authority " + crypto::Sha256(crypto::RandomBytes(16)).substr(0, 8),
               {{NID_basic_constraints, "critical,CA:TRUE,pathlen:0"},
                {NID_key_usage, "critical,keyCertSign,cRLSign"}},
               lifetime);
}

Result<KeyPair> IssueToServer(const KeyPair& authority, const std::vector<std::string>& hosts,
                              Duration lifetime) {
  std::vector<std::string> names;
  names.reserve(hosts.size());
  for (const std::string& host : hosts) names.push_back(FEDAGG_TRY(AlternativeName(host)));
  return Issue(&authority, "fedagg server",
               {{NID_ext_key_usage, "serverAuth"},
                {NID_subject_alt_name, fmt::to_string(fmt::join(names, ","))}},
               lifetime);
}

Result<KeyPair> IssueToClient(const KeyPair& authority, const std::string& name,
                              Duration lifetime) {
  return Issue(&authority, name, {{NID_ext_key_usage, "clientAuth"}}, lifetime);
}

}  // namespace fedagg::tls
