#include "core/json/limits.h"

#include <array>

#include "core/text/units.h"

namespace fedagg {
namespace {

// The parser keeps everything that it has read since the start of the last string or number. An
// error message quotes that text, and can be eight times as large.
constexpr size_t kMaxUnquotedBytes = size_t{64} << 10;

bool IsDigit(char character) { return character >= '0' && character <= '9'; }

class JsonScanner {
 public:
  JsonScanner(std::string_view text, const JsonLimits& limits) : text_(text), limits_(limits) {}

  Status Scan() {
    for (; position_ < text_.size(); ++position_) {
      const char character = text_[position_];
      if (character == '"') {
        FEDAGG_TRY(SkipString());
      } else if (character == '[' || character == '{') {
        FEDAGG_TRY(Open());
      } else if (character == ']' || character == '}') {
        if (depth_ > 0) --depth_;
      } else if (character == ',') {
        FEDAGG_TRY(CountEntry());
      } else if (IsDigit(character) && (position_ == 0 || !IsDigit(text_[position_ - 1]))) {
        last_token_ = position_;
      }
      if (position_ - last_token_ > kMaxUnquotedBytes) {
        return Fail("a number or a gap between values is over the limit of {}",
                    FormatSize(kMaxUnquotedBytes));
      }
    }
    return {};
  }

 private:
  // Leaves position_ on the closing quote, or at the end if there is none.
  Status SkipString() {
    const size_t start = position_++;
    while (position_ < text_.size() && text_[position_] != '"') {
      position_ += text_[position_] == '\\' ? 2 : 1;
      if (position_ - start - 1 > kMaxJsonStringBytes) {
        return Fail("a string is over the limit of {}", FormatSize(kMaxJsonStringBytes));
      }
    }
    last_token_ = position_;
    return CountAllocation();
  }

  Status Open() {
    if (depth_ == kMaxJsonDepth) return Fail("it is nested over the limit of {} levels", depth_);
    widths_[++depth_] = 0;
    FEDAGG_TRY(CountEntry());
    return CountAllocation();
  }

  Status CountEntry() {
    if (++widths_[depth_] > limits_.width) {
      return Fail("an array or object is over the limit of {} entries", limits_.width);
    }
    if (++entries_ <= limits_.entries) return {};
    return Fail("its values are over the limit of {}", limits_.entries);
  }

  Status CountAllocation() {
    if (++allocations_ <= limits_.allocations) return {};
    return Fail("its keys, strings, arrays and objects are over the limit of {}",
                limits_.allocations);
  }

  std::string_view text_;
  JsonLimits limits_;
  size_t position_ = 0;
  size_t last_token_ = 0;  // Where the last string ended, or the last run of digits began.
  size_t depth_ = 0;
  std::array<size_t, kMaxJsonDepth + 1> widths_{};  // The entries so far at each open level.
  size_t entries_ = 0;
  size_t allocations_ = 0;
};

}  // namespace

Result<std::string_view> WithinJsonLimits(std::string_view text, const JsonLimits& limits) {
  text = text.substr(0, text.find_last_not_of(" \t\r\n") + 1);
  FEDAGG_TRY(JsonScanner(text, limits).Scan());
  return text;
}

}  // namespace fedagg
