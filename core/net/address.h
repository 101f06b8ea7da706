#pragma once

#include <cstdint>
#include <string>
#include <string_view>

#include "core/base/result.h"

namespace fedagg {

struct Address {
  std::string host;  // Without the brackets of an IPv6 literal.
  uint16_t port = 0;

  // "HOST:PORT" or "[IPV6]:PORT".
  static Result<Address> Parse(std::string_view text);

  std::string ToString() const;

  // By its spelling alone.
  bool IsThisMachine() const;
};

}  // namespace fedagg
