#pragma once

#include <cstdint>
#include <string>
#include <string_view>

#include "core/base/result.h"

namespace fedagg {

// A host name or IP address, and a TCP port.
struct Address {
  std::string host;  // An IPv6 address is stored without its brackets.
  uint16_t port = 0;

  // Parses "HOST:PORT" or "[IPV6]:PORT".
  static Result<Address> Parse(std::string_view text);

  std::string ToString() const;

  // Whether the host is "localhost" or a loopback IP address. This decides whether a secret may be
  // sent without TLS. It never asks DNS, because DNS could give a different answer when the
  // connection is made.
  bool IsThisMachine() const;
};

}  // namespace fedagg
