#pragma once

#include <cstddef>
#include <string_view>

#include "core/base/result.h"
#include "core/base/scalar.h"
#include "core/text/text.h"

// Limits on what a client may send besides its tensors, in any protocol. docs/serve.md states them
// for users.
namespace fedagg {

inline constexpr size_t kMaxEnvelopeBytes = size_t{1} << 20;

// Limits on one map of properties or metrics.
inline constexpr size_t kMaxMapEntries = 1024;
inline constexpr size_t kMaxKeyBytes = 256;

// Converts a Protobuf map, and checks these limits. `decode` returns nothing for an unset value.
template <typename Map, typename Decoder>
Result<ScalarMap> DecodeMap(const Map& map, Decoder decode) {
  if (map.size() > kMaxMapEntries) {
    return Fail("{} keys are over the limit of {}", map.size(), kMaxMapEntries);
  }
  ScalarMap values;
  for (const auto& [key, scalar] : map) {
    if (key.size() > kMaxKeyBytes) {
      return Fail("the key '{}' is over the limit of {} bytes", Truncate(key, 32), kMaxKeyBytes);
    }
    auto value = decode(scalar);
    if (!value) return Fail("the key '{}' has no value", key);
    values.emplace(key, *std::move(value));
  }
  return values;
}

}  // namespace fedagg
