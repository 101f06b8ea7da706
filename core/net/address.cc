#include "core/net/address.h"

#include "core/text/text.h"

namespace fedagg {

Result<Address> Address::Parse(std::string_view text) {
  const size_t colon = text.rfind(':');
  std::string_view host = text.substr(0, colon);
  const bool bracketed = host.starts_with('[') && host.ends_with(']');
  if (bracketed) host = host.substr(1, host.size() - 2);
  const auto port = colon == std::string_view::npos ? std::nullopt
                                                    : ParseNumber<uint16_t>(text.substr(colon + 1));
  if (!port || host.empty() || host.find_first_of(bracketed ? "/ " : "/ :") != std::string::npos) {
    return Fail("'{}' is not an address such as 127.0.0.1:8080 or [::1]:8080", text);
  }
  return Address{std::string(host), *port};
}

std::string Address::ToString() const {
  if (host.find(':') != std::string::npos) return fmt::format("[{}]:{}", host, port);
  return fmt::format("{}:{}", host, port);
}

bool Address::IsThisMachine() const {
  return host == "localhost" || host == "::1" ||
         (host.starts_with("127.") && host.find_first_not_of("0123456789.") == std::string::npos);
}

}  // namespace fedagg
