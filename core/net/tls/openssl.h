#pragma once

#include <openssl/bio.h>
#include <openssl/evp.h>
#include <openssl/x509.h>

#include <memory>
#include <string_view>

#include "core/base/releaser.h"
#include "core/base/result.h"

// Owners of OpenSSL's objects, for this folder's sources alone.
namespace fedagg::tls {

template <typename T, auto kFree>
using Owned = std::unique_ptr<T, Releaser<kFree>>;

using Bio = Owned<BIO, BIO_free>;
using Certificate = Owned<X509, X509_free>;
using Key = Owned<EVP_PKEY, EVP_PKEY_free>;

// The first of its kind in PEM text.
Result<Certificate> ParseCertificate(std::string_view pem);
Result<Key> ParseKey(std::string_view pem);

}  // namespace fedagg::tls
