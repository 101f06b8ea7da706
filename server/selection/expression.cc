#include "server/selection/expression.h"

#include "core/text/text.h"
#include "core/text/units.h"

namespace fedagg {

// This is the shunting-yard algorithm. It has no recursion, so deep nesting cannot overflow the
// stack.
Result<Expression> Expression::Parse(std::string_view text) {
  if (text.size() > kMaxExpressionBytes) {
    return Fail("the expression is over the limit of {}", FormatSize(kMaxExpressionBytes));
  }
  if (!IsUtf8(text)) return Fail("the expression is not UTF-8");
  Tokens tokens = FEDAGG_TRY(Tokens::Split(text));
  Expression expression;
  expression.text_ = text;
  std::vector<Step> operators;
  const auto flush = [&](Step weakest) {
    for (; !operators.empty() && operators.back() >= weakest; operators.pop_back()) {
      expression.steps_.push_back(operators.back());
    }
  };
  while (true) {
    while (tokens.Peek().spelling == "(" || tokens.Peek().spelling == "not") {
      operators.push_back(tokens.Take().spelling == "(" ? Step::kParenthesis : Step::kNot);
    }
    expression.conditions_.push_back(FEDAGG_TRY(Condition::Parse(tokens)));
    expression.steps_.push_back(Step::kNextCondition);
    for (; tokens.Peek().spelling == ")"; tokens.Take()) {
      flush(Step::kComma);
      if (operators.empty()) return tokens.At(tokens.Peek(), "this closes nothing");
      operators.pop_back();
    }
    if (tokens.Peek().kind == Token::kEnd) break;
    const Step connective = tokens.TakeIf("and")  ? Step::kAnd
                            : tokens.TakeIf("or") ? Step::kOr
                            : tokens.TakeIf(",")  ? Step::kComma
                                                  : Step::kNextCondition;
    if (connective == Step::kNextCondition)
      return tokens.At(tokens.Peek(), "expected 'and' or 'or'");
    flush(connective);
    operators.push_back(connective);
  }
  flush(Step::kComma);
  if (!operators.empty()) return tokens.At(tokens.Peek(), "expected )");
  return expression;
}

std::optional<std::string> Expression::WhyNot(const ScalarMap& properties) const {
  struct Operand {
    Truth truth;
    const Condition* cause;
  };
  std::vector<Operand> stack;
  const Condition* next = conditions_.data();
  for (const Step step : steps_) {
    if (step == Step::kNextCondition) {
      stack.push_back({next->For(properties), next});
      ++next;
    } else if (step == Step::kNot) {
      Truth& truth = stack.back().truth;
      if (truth != Truth::kUnknown) truth = truth == Truth::kTrue ? Truth::kFalse : Truth::kTrue;
    } else {
      const Operand right = stack.back();
      stack.pop_back();
      Operand& left = stack.back();
      if (step == Step::kOr ? right.truth > left.truth : right.truth < left.truth) left = right;
    }
  }
  const auto [truth, cause] = stack.back();
  if (truth == Truth::kTrue) return std::nullopt;
  const Truth own = cause->For(properties);
  if (own != Truth::kUnknown) return fmt::format("{} is {}", cause->text, own == Truth::kTrue);
  return properties.contains(cause->key) ? fmt::format("its {} is of another type", cause->key)
                                         : fmt::format("it has no {}", cause->key);
}

}  // namespace fedagg
