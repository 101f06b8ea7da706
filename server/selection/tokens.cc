#include "server/selection/tokens.h"

#include <algorithm>
#include <cctype>

#include "core/text/text.h"

namespace fedagg {
namespace {

bool IsDigit(char c) { return std::isdigit(static_cast<unsigned char>(c)) != 0; }
bool StartsWord(char c) { return std::isalpha(static_cast<unsigned char>(c)) != 0 || c == '_'; }
bool IsInWord(char c) { return StartsWord(c) || IsDigit(c) || c == '.' || c == '-'; }
bool IsInNumber(char c) { return IsDigit(c) || c == '.'; }
bool IsInOperator(char c) { return std::string_view("<>=!&|").find(c) != std::string_view::npos; }

size_t Skip(std::string_view text, size_t from, bool (*belongs)(char)) {
  return std::find_if_not(text.begin() + from, text.end(), belongs) - text.begin();
}

// The length of the number at the start of `text`, without any unit. It is 0 if there is no number.
size_t NumberLength(std::string_view text) {
  const size_t sign = text.starts_with('-') ? 1 : 0;
  const size_t digits = Skip(text, sign, IsInNumber);
  if (digits == sign) return 0;
  const std::string_view rest = text.substr(digits);
  if (rest.find_first_of("eE") != 0) return digits;
  const size_t exponent = rest.find_first_of("+-") == 1 ? 2 : 1;
  const size_t end = Skip(rest, exponent, IsDigit);
  return digits + (end > exponent ? end : 0);
}

}  // namespace

Result<Tokens> Tokens::Split(std::string_view text) {
  Tokens tokens(text);
  for (std::string_view rest = text; !Trim(rest).empty();) {
    rest = Trim(rest);
    const char first = rest.front();
    Token token{Token::kSymbol, rest.substr(0, std::max<size_t>(1, Skip(rest, 0, IsInOperator)))};
    if (StartsWord(first)) {
      token = {Token::kWord, rest.substr(0, Skip(rest, 0, IsInWord))};
    } else if (const size_t length = NumberLength(rest); length > 0) {
      token = {Token::kNumber, rest.substr(0, length)};
    } else if (first == '"' || first == '\'' || first == '`') {
      const size_t close = rest.find(first, 1);
      if (close == std::string_view::npos) return tokens.At(token, "this quote is never closed");
      token = {first == '`' ? Token::kQuotedKey : Token::kText, rest.substr(0, close + 1)};
    }
    tokens.tokens_.push_back(token);
    rest.remove_prefix(token.spelling.size());
  }
  tokens.tokens_.push_back({Token::kEnd, text.substr(text.size())});
  return tokens;
}

bool Tokens::TakeIf(std::string_view spelling) {
  if (Peek().spelling != spelling) return false;
  Take();
  return true;
}

std::string_view Tokens::Since(const Token& first) const {
  return {first.spelling.begin(), tokens_[next_ - 1].spelling.end()};
}

Error Tokens::At(const Token& token, std::string_view problem) const {
  const size_t offset = token.spelling.data() - text_.data();
  const size_t position = CountCharacters(text_.substr(0, offset)) + 1;
  if (token.kind == Token::kEnd) return Fail("at character {}, the end: {}", position, problem);
  return Fail("at character {}, '{}': {}", position, Truncate(text_.substr(offset), 24), problem);
}

}  // namespace fedagg
