#include "server/selection/expression.h"

#include "core/text/text.h"
#include "core/text/units.h"

namespace fedagg {

// By the shunting yard, which no depth of parentheses can run out of stack.
Result<Expression> Expression::Parse(std::string_view text) {
  if (text.size() > kMaxExpressionBytes) {
    return Fail("the expression is over the limit of {}", FormatSize(kMaxExpressionBytes));
  }
  if (!IsUtf8(text)) return Fail("the expression is not UTF-8");
  Tokens tokens = FEDAGG_TRY(Tokens::Split(text));
  Expression expression;
  expression.text_ = text;
  std::vector<Step> waiting;
  const auto flush = [&](Step least) {
    for (; !waiting.empty() && waiting.back() >= least; waiting.pop_back()) {
      expression.steps_.push_back(waiting.back());
    }
  };
  while (true) {
    while (tokens.Peek().spelling == "(" || tokens.Peek().spelling == "not") {
      waiting.push_back(tokens.Take().spelling == "(" ? Step::kParenthesis : Step::kNot);
    }
    expression.conditions_.push_back(FEDAGG_TRY(Condition::Parse(tokens)));
    expression.steps_.push_back(Step::kNextCondition);
    for (; tokens.Peek().spelling == ")"; tokens.Take()) {
      flush(Step::kComma);
      if (waiting.empty()) return tokens.At(tokens.Peek(), "this closes nothing");
      waiting.pop_back();
    }
    if (tokens.Peek().kind == Token::kEnd) break;
    const Step joint = tokens.TakeIf("and")  ? Step::kAnd
                       : tokens.TakeIf("or") ? Step::kOr
                       : tokens.TakeIf(",")  ? Step::kComma
                                             : Step::kNextCondition;
    if (joint == Step::kNextCondition) return tokens.At(tokens.Peek(), "expected 'and' or 'or'");
    flush(joint);
    waiting.push_back(joint);
  }
  flush(Step::kComma);
  if (!waiting.empty()) return tokens.At(tokens.Peek(), "expected )");
  return expression;
}

std::optional<std::string> Expression::WhyNot(const ScalarMap& properties) const {
  struct Verdict {
    Truth truth;
    const Condition* cause;
  };
  std::vector<Verdict> stack;
  const Condition* next = conditions_.data();
  for (const Step step : steps_) {
    if (step == Step::kNextCondition) {
      stack.push_back({next->For(properties), next});
      ++next;
    } else if (step == Step::kNot) {
      Truth& truth = stack.back().truth;
      if (truth != Truth::kUnknown) truth = truth == Truth::kTrue ? Truth::kFalse : Truth::kTrue;
    } else {
      const Verdict right = stack.back();
      stack.pop_back();
      Verdict& left = stack.back();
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
