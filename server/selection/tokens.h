#pragma once

#include <string_view>
#include <vector>

#include "core/base/result.h"

namespace fedagg {

struct Token {
  enum Kind { kWord, kQuotedKey, kNumber, kText, kSymbol, kEnd };

  Kind kind;
  std::string_view spelling;  // It includes any quotes.

  std::string_view Unquoted() const {
    return kind == kQuotedKey || kind == kText ? spelling.substr(1, spelling.size() - 2) : spelling;
  }
};

// The tokens of an expression, which a parser takes one by one. They point into the expression's
// text.
class Tokens {
 public:
  static Result<Tokens> Split(std::string_view text);

  const Token& Peek() const { return tokens_[next_]; }
  // The last token is a kEnd. Take returns it again on every later call.
  const Token& Take() { return tokens_[Peek().kind == Token::kEnd ? next_ : next_++]; }
  bool TakeIf(std::string_view spelling);

  // The text from `first` to the last token taken.
  std::string_view Since(const Token& first) const;

  // Returns an error that gives the position of `token`.
  Error At(const Token& token, std::string_view problem) const;

 private:
  explicit Tokens(std::string_view text) : text_(text) {}

  std::string_view text_;
  std::vector<Token> tokens_;
  size_t next_ = 0;
};

}  // namespace fedagg
