#pragma once

#include <openssl/bio.h>
#include <openssl/evp.h>
#include <openssl/x509.h>

#include <memory>
#include <string_view>
#include <vector>

#include "core/base/releaser.h"
#include "core/base/result.h"

// Smart pointers for OpenSSL's objects. Only this folder's sources may include this header.
namespace fedagg::tls {

template <typename T, auto kFree>
using Owned = std::unique_ptr<T, Releaser<kFree>>;

using Bio = Owned<BIO, BIO_free>;
using Certificate = Owned<X509, X509_free>;
using Key = Owned<EVP_PKEY, EVP_PKEY_free>;

// Returns every certificate in PEM text. Fails if there is none, or if any certificate is damaged.
Result<std::vector<Certificate>> ParseCertificates(std::string_view pem);

// These return the first certificate, or the first private key, in PEM text.
Result<Certificate> ParseCertificate(std::string_view pem);
Result<Key> ParseKey(std::string_view pem);

}  // namespace fedagg::tls
