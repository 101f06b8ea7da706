#pragma once

#include <optional>
#include <string>
#include <string_view>

namespace fedagg::crypto {

// Returns nothing unless the text is Base64 with its padding, on one line.
std::optional<std::string> DecodeBase64(std::string_view text);

}  // namespace fedagg::crypto
