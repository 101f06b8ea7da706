#pragma once

#include <string>
#include <string_view>

namespace fedagg::tls {

// In hexadecimal.
std::string Sha256(std::string_view bytes);

// Fit for secrets.
std::string RandomBytes(size_t count);
inline std::string RandomToken() { return Sha256(RandomBytes(32)); }

}  // namespace fedagg::tls
