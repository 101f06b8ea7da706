#include "core/net/address.h"

#include <arpa/inet.h>
#include <netinet/in.h>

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

// Only the standard forms of an IP address count. A library may look up any other text, such as
// 127.0.0.1.5, in DNS, and the answer could be another machine.
bool Address::IsThisMachine() const {
  if (in_addr v4{}; inet_pton(AF_INET, host.c_str(), &v4) == 1) {
    return ntohl(v4.s_addr) >> IN_CLASSA_NSHIFT == IN_LOOPBACKNET;
  }
  if (in6_addr v6{}; inet_pton(AF_INET6, host.c_str(), &v6) == 1) return IN6_IS_ADDR_LOOPBACK(&v6);
  return host == "localhost";
}

}  // namespace fedagg
