#include "core/net/url.h"

#include <algorithm>

#include "core/text/text.h"

namespace fedagg {

Result<Url> Url::Parse(std::string_view text) {
  const size_t mark = text.find("://");
  if (mark == std::string_view::npos) return Fail("it does not start with a scheme and ://");
  if (text.find_first_of("?#") != std::string_view::npos) return Fail("it may hold no ? or #");
  Url url{.scheme = std::string(text.substr(0, mark))};
  text.remove_prefix(mark + 3);
  const std::string_view authority = text.substr(0, text.find('/'));
  if (const size_t at = authority.rfind('@'); at != std::string_view::npos) {
    url.user = text.substr(0, at);
    if (url.user.find(':') != std::string::npos)
      return Fail("it may hold no password, which others could see there");
    text.remove_prefix(at + 1);
  }
  const std::string_view host = text.substr(0, text.find('/'));
  const bool has_port = host.find(':') != std::string_view::npos && !host.ends_with(']');
  const auto address = Address::Parse(fmt::format("{}{}", host, has_port ? "" : ":0"));
  if (!address.ok()) return Fail("its host or port is not valid");
  url.address = *address;
  text.remove_prefix(std::min(text.find_first_not_of('/', host.size()), text.size()));
  url.path = text.substr(0, text.find_last_not_of('/') + 1);
  return url;
}

std::string PercentEncoded(std::string_view text, std::string_view kept) {
  constexpr std::string_view kUnreserved =
      "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789-._~";
  std::string encoded;
  for (const char letter : text) {
    if (kUnreserved.find(letter) != kUnreserved.npos || kept.find(letter) != kept.npos) {
      encoded += letter;
    } else {
      encoded += fmt::format("%{:02X}", static_cast<uint8_t>(letter));
    }
  }
  return encoded;
}

std::string PercentDecoded(std::string_view text) {
  std::string decoded;
  while (!text.empty()) {
    const bool is_escape = text.starts_with('%') && text.size() >= 3;
    const auto byte = is_escape ? ParseNumber<uint8_t>(text.substr(1, 2), 16) : std::nullopt;
    decoded += byte ? static_cast<char>(*byte) : text.front();
    text.remove_prefix(byte ? 3 : 1);
  }
  return decoded;
}

}  // namespace fedagg
