#pragma once

#include <string>
#include <string_view>

namespace fedagg::tls {

// Returns the hash in hexadecimal.
std::string Sha256(std::string_view bytes);

// These use a cryptographically secure generator, so they are suitable for secrets.
std::string RandomBytes(size_t count);
inline std::string RandomToken() { return Sha256(RandomBytes(32)); }

}  // namespace fedagg::tls
