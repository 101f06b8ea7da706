#pragma once

#include <string>
#include <vector>

#include "core/base/clock.h"
#include "core/net/tls/pem.h"

// Making certificates, each with a new P-256 key. They are valid from an hour ago, for the sake of
// slow clocks, until `lifetime` from now.
namespace fedagg::tls {

Result<KeyPair> MakeAuthority(Duration lifetime);

// `hosts` are the names and IP addresses by which clients reach the server.
Result<KeyPair> IssueToServer(const KeyPair& authority, const std::vector<std::string>& hosts,
                              Duration lifetime);

inline constexpr size_t kMaxCommonNameBytes = 64;

Result<KeyPair> IssueToClient(const KeyPair& authority, const std::string& name, Duration lifetime);

}  // namespace fedagg::tls
