#pragma once

#include <cstddef>
#include <cstdint>
#include <string_view>

#include "core/base/result.h"

// A parsed JSON document takes up to 80 times the memory of its text, and the parser has no limits
// of its own. So all JSON from a file or a peer is checked here before it is parsed.
namespace fedagg {

inline constexpr size_t kMaxJsonDepth = 64;
inline constexpr size_t kMaxJsonStringBytes = size_t{16} << 20;

// The defaults suit a run's records, which grow with the number of its clients.
struct JsonLimits {
  size_t width = size_t{1} << 20;  // The most entries in one array or object.
  size_t entries = SIZE_MAX;       // The most entries in all arrays and objects together.
  size_t allocations = SIZE_MAX;   // The most keys, strings, arrays and objects together.
};

// Returns the text to give to the parser, which is `text` without its trailing white space. Fails
// if `text` is over a limit. It reads the text once, allocates nothing, and does not check the
// syntax.
Result<std::string_view> WithinJsonLimits(std::string_view text, const JsonLimits& limits = {});

}  // namespace fedagg
