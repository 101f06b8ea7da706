#pragma once

#include <string>
#include <vector>

#include "core/base/clock.h"
#include "core/net/tls/pem.h"

// Making certificates. Each certificate gets a new P-256 key. It is valid until `lifetime` from
// now, and from one hour ago, so that a machine with a slow clock accepts it.
namespace fedagg::tls {

// Makes a self-signed certificate authority (CA).
Result<KeyPair> MakeAuthority(Duration lifetime);

// `hosts` are the names and IP addresses by which clients reach the server.
Result<KeyPair> IssueToServer(const KeyPair& authority, const std::vector<std::string>& hosts,
                              Duration lifetime);

inline constexpr size_t kMaxCommonNameBytes = 64;

// `name` becomes the certificate's common name.
Result<KeyPair> IssueToClient(const KeyPair& authority, const std::string& name, Duration lifetime);

}  // namespace fedagg::tls
