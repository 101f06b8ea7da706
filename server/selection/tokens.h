#pragma once

#include <string_view>
#include <vector>

#include "core/base/result.h"

namespace fedagg {

struct Token {
  enum Kind { kWord, kQuotedKey, kNumber, kText, kSymbol, kEnd };

  Kind kind;
  std::string_view spelling;  // With any quotes.

  std::string_view Unquoted() const {
    return kind == kQuotedKey || kind == kText ? spelling.substr(1, spelling.size() - 2) : spelling;
  }
};

// The words of an expression, for a parser to take one by one. They point into its text.
class Tokens {
 public:
  static Result<Tokens> Split(std::string_view text);

  const Token& Peek() const { return tokens_[next_]; }
  // The last is a kEnd, which is never used up.
  const Token& Take() { return tokens_[Peek().kind == Token::kEnd ? next_ : next_++]; }
  bool TakeIf(std::string_view spelling);

  // The text from `first` to the last token taken.
  std::string_view Since(const Token& first) const;

  // An error that says where `token` is.
  Error At(const Token& token, std::string_view problem) const;

 private:
  explicit Tokens(std::string_view text) : text_(text) {}

  std::string_view text_;
  std::vector<Token> tokens_;
  size_t next_ = 0;
};

}  // namespace fedagg
