#pragma once

#include <optional>
#include <string>
#include <vector>

#include "server/selection/condition.h"

namespace fedagg {

inline constexpr size_t kMaxExpressionBytes = size_t{64} << 10;

// Conditions on a client's properties, joined by `and`, `or` and `not`. docs/selection.md has the
// language.
class Expression {
 public:
  // An error gives the position of the fault.
  static Result<Expression> Parse(std::string_view text);

  // Nothing if it is true of `properties`; else the condition that decided, and what came of it.
  std::optional<std::string> WhyNot(const ScalarMap& properties) const;

  const std::string& text() const { return text_; }
  const std::vector<Condition>& conditions() const { return conditions_; }

 private:
  // From those that bind least.
  enum class Step { kParenthesis, kComma, kOr, kAnd, kNot, kNextCondition };

  Expression() = default;

  std::string text_;
  std::vector<Condition> conditions_;
  std::vector<Step> steps_;  // In postfix order.
};

}  // namespace fedagg
