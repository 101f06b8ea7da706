#include "core/text/unicode.h"

#include <algorithm>
#include <cstdlib>
#include <memory>

#include "core/base/releaser.h"
#include "core/text/code_point.h"
#include "core/text/text.h"

namespace fedagg {
namespace {

// This character stands for each byte that is not valid UTF-8.
constexpr CodePoint kReplacement = {0xFFFD, 1};

bool IsZeroWidthSpace(utf8proc_int32_t code) {
  return code == 0x200B || code == 0x2060 || code == 0xFEFF;
}

bool IsUnusualSpace(utf8proc_int32_t code) {
  return IsZeroWidthSpace(code) || (code != ' ' && utf8proc_category(code) == UTF8PROC_CATEGORY_ZS);
}

// Returns the length of the valid UTF-8 at the start of `bytes`. A zero byte counts as invalid,
// because UTF-8 text files have none and UTF-16 files have many.
size_t CountValidBytes(std::string_view bytes) {
  size_t count = 0;
  for (auto next = FirstCodePoint(bytes); next && next->value != 0;
       next = FirstCodePoint(bytes.substr(count))) {
    count += next->size;
  }
  return count;
}

}  // namespace

Result<std::string> DecodeText(std::string_view bytes) {
  bytes = WithoutByteOrderMark(bytes);
  const size_t valid_bytes = CountValidBytes(bytes);
  utf8proc_uint8_t* output = nullptr;
  const utf8proc_ssize_t size =
      utf8proc_map(reinterpret_cast<const utf8proc_uint8_t*>(bytes.data()),
                   static_cast<utf8proc_ssize_t>(valid_bytes), &output, UTF8PROC_NLF2LF);
  const std::unique_ptr<utf8proc_uint8_t, Releaser<std::free>> owner(output);
  if (size < 0) return Fail("{}", utf8proc_errmsg(size));
  std::string text(output, output + size);
  if (valid_bytes == bytes.size()) return text;
  return Fail("line {} is not UTF-8: save the file as UTF-8, not as UTF-16 or in a code page",
              std::ranges::count(text, '\n') + 1);
}

std::vector<std::string_view> SplitLines(std::string_view text) {
  std::vector<std::string_view> lines;
  while (!text.empty()) {
    lines.push_back(text.substr(0, text.find('\n')));
    text.remove_prefix(std::min(text.size(), lines.back().size() + 1));
  }
  return lines;
}

std::string_view TrimUnicodeSpaces(std::string_view text) {
  size_t begin = text.size();
  size_t end = text.size();
  for (size_t at = 0; at < text.size();) {
    const auto [code, size] = FirstCodePoint(text.substr(at)).value_or(kReplacement);
    if (!IsUnusualSpace(code) && !Trim(text.substr(at, size)).empty()) {
      begin = std::min(begin, at);
      end = at + size;
    }
    at += size;
  }
  return text.substr(begin, end - begin);
}

Status CheckSpacesArePlain(std::string_view text) {
  while (!text.empty()) {
    const auto [code, size] = FirstCodePoint(text).value_or(kReplacement);
    if (IsZeroWidthSpace(code)) {
      return Fail("there is an invisible zero-width space (U+{:04X}): delete it", code);
    }
    if (IsUnusualSpace(code)) {
      const bool no_break =
          utf8proc_get_property(code)->decomp_type == UTF8PROC_DECOMP_TYPE_NOBREAK;
      return Fail("there is a {} space (U+{:04X}): type a plain space in its place",
                  no_break ? "no-break" : "typographic", code);
    }
    text.remove_prefix(size);
  }
  return {};
}

size_t DisplayWidth(std::string_view text) {
  size_t width = 0;
  while (!text.empty()) {
    const auto [code, size] = FirstCodePoint(text).value_or(kReplacement);
    width += utf8proc_charwidth(code);
    text.remove_prefix(size);
  }
  return width;
}

}  // namespace fedagg
