#pragma once

#include <optional>
#include <string>
#include <string_view>

namespace fedagg::tls {

// Returns the hash in hexadecimal.
std::string Sha256(std::string_view bytes);
std::string Sha256(std::string_view first, std::string_view rest);

// Returns nothing unless the text is Base64 with its padding, on one line.
std::optional<std::string> DecodeBase64(std::string_view text);

// These use a cryptographically secure generator, so they are suitable for secrets.
std::string RandomBytes(size_t count);
inline std::string RandomToken() { return Sha256(RandomBytes(32)); }

}  // namespace fedagg::tls
