#pragma once

#include <cstddef>
#include <cstdint>
#include <string_view>

#include "core/base/result.h"

// A parsed JSON document takes up to 80 times the memory of its text, and the parser has no limits
// of its own. So every text from a file or a peer is measured here first.
namespace fedagg {

inline constexpr size_t kMaxJsonDepth = 64;
inline constexpr size_t kMaxJsonStringBytes = size_t{16} << 20;

// The defaults suit a run's records, which grow with the number of its clients.
struct JsonLimits {
  size_t width = size_t{1} << 20;  // The entries of one array or object.
  size_t entries = SIZE_MAX;       // The entries of all arrays and objects.
  size_t allocations = SIZE_MAX;   // All keys, strings, arrays and objects.
};

// The text to give to the parser, which is `text` without its trailing white space; or the limit
// that it is over. It takes one pass and allocates nothing. It does not check that `text` is JSON.
Result<std::string_view> WithinJsonLimits(std::string_view text, const JsonLimits& limits = {});

}  // namespace fedagg
