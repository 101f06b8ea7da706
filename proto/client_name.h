#pragma once

#include <string_view>

#include "core/base/result.h"
#include "core/text/text.h"

namespace fedagg {

inline constexpr size_t kMaxNameBytes = 128;

// The prefix of the names that the server gives to clients that have no name.
inline constexpr std::string_view kUnnamedPrefix = "unnamed-";

// Fails if a client may not use this name.
inline Status CheckClientName(std::string_view name) {
  if (Trim(name).empty()) return Fail("its name is empty");
  if (name.size() > kMaxNameBytes) {
    return Fail("its name is over the limit of {} bytes", kMaxNameBytes);
  }
  if (name.starts_with(kUnnamedPrefix))
    return Fail("names that start '{}' are the server's", kUnnamedPrefix);
  return {};
}

}  // namespace fedagg
