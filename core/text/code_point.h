#pragma once

#include <utf8proc.h>

#include <optional>
#include <string_view>

// Only this folder's sources may include this header, so that other code does not need utf8proc's
// header.
namespace fedagg {

struct CodePoint {
  utf8proc_int32_t value;
  size_t size;  // In bytes.
};

// Returns nothing if `text` does not start with valid UTF-8.
inline std::optional<CodePoint> FirstCodePoint(std::string_view text) {
  utf8proc_int32_t value = 0;
  const utf8proc_ssize_t size = utf8proc_iterate(
      reinterpret_cast<const utf8proc_uint8_t*>(text.data()), std::ssize(text), &value);
  if (size <= 0) return std::nullopt;
  return CodePoint{value, static_cast<size_t>(size)};
}

}  // namespace fedagg
