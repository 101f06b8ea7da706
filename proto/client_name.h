#pragma once

#include <string_view>

#include "core/base/result.h"
#include "core/text/text.h"

namespace fedagg {

inline constexpr size_t kMaxNameBytes = 128;

// How the names start that a server gives.
inline constexpr std::string_view kUnnamed = "unnamed-";

// Fails for a name that a client may not take.
inline Status CheckClientName(std::string_view name) {
  if (Trim(name).empty()) return Fail("its name is empty");
  if (name.size() > kMaxNameBytes) {
    return Fail("its name is over the limit of {} bytes", kMaxNameBytes);
  }
  if (name.starts_with(kUnnamed)) return Fail("names that start '{}' are the server's", kUnnamed);
  return {};
}

}  // namespace fedagg
