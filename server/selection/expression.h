#pragma once

#include <optional>
#include <string>
#include <vector>

#include "server/selection/condition.h"

namespace fedagg {

inline constexpr size_t kMaxExpressionBytes = size_t{64} << 10;

// Conditions on a client's properties, joined by `and`, `or` and `not`. docs/selection.md
// describes the language.
class Expression {
 public:
  // An error message gives the position of the mistake in `text`.
  static Result<Expression> Parse(std::string_view text);

  // Returns nothing if the expression is true for `properties`. Otherwise it names the condition
  // that decided, and the value of that condition.
  std::optional<std::string> WhyNot(const ScalarMap& properties) const;

  const std::string& text() const { return text_; }
  const std::vector<Condition>& conditions() const { return conditions_; }

 private:
  // The operators are ordered from the lowest precedence to the highest.
  enum class Step { kParenthesis, kComma, kOr, kAnd, kNot, kNextCondition };

  Expression() = default;

  std::string text_;
  std::vector<Condition> conditions_;
  std::vector<Step> steps_;  // In postfix order.
};

}  // namespace fedagg
