#include "server/selection/condition.h"

#include <algorithm>
#include <array>
#include <cmath>

#include "core/text/text.h"
#include "core/text/units.h"

namespace fedagg {
namespace {

enum class Type { kNumber, kText, kBoolean, kOther };

constexpr std::array kTypeNames = {"a number", "text", "true or false"};

constexpr auto kRelations = std::to_array<std::pair<std::string_view, Condition::Relation>>(
    {{"==", Condition::kIsAmong},
     {"!=", Condition::kDiffers},
     {"<", Condition::kBelow},
     {"<=", Condition::kAtMost},
     {">", Condition::kAbove},
     {">=", Condition::kAtLeast},
     {"contains", Condition::kContains}});

bool IsConnective(const Token& token) { return IsOneOf(token.spelling, {"and", "or", "not"}); }

Type TypeOf(const Scalar& value) {
  if (AsNumber(value)) return Type::kNumber;
  if (std::holds_alternative<std::string>(value)) return Type::kText;
  return std::holds_alternative<bool>(value) ? Type::kBoolean : Type::kOther;
}

// Knows only the properties that the manual lists. A user's own property may have any type.
std::optional<Type> TypeOfKey(std::string_view key) {
  if (IsOneOf(key,
              {"cpu_cores", "cpu_limit", "cpu_mhz", "gpu_count", "gpu_index", "ram_bytes",
               "ram_limit_bytes", "temperature_celsius", "vram_free_bytes", "vram_total_bytes"})) {
    return Type::kNumber;
  }
  if (IsOneOf(key, {"board", "board_family", "cpu_arch", "cpu_family", "cpu_model", "gpu_name",
                    "power_mode"})) {
    return Type::kText;
  }
  return key == "vram_shared" ? std::optional(Type::kBoolean) : std::nullopt;
}

// The key decides which units are allowed. Otherwise `examples > 4M` would be read as 4 minutes.
Result<double> FactorOf(std::string_view unit, std::string_view key) {
  if (key.ends_with("_mhz")) {
    if (IsOneOf(unit, {"MHz", "GHz"})) return unit == "GHz" ? 1000 : 1;
    return Fail("{} takes MHz or GHz", key);
  }
  const std::string one_unit = fmt::format("1{}", unit);
  if (key.ends_with("_seconds")) {
    if (const auto time = ParseDuration(one_unit); time.ok()) return Seconds(*time);
    return Fail("{} takes ms, s, m, h or d", key);
  }
  if (TypeOfKey(key) && !key.ends_with("_bytes")) return Fail("{} takes no unit", key);
  if (const auto size = ParseSize(one_unit); size.ok()) return static_cast<double>(*size);
  return Fail("expected a unit of size, such as MB or GiB");
}

Result<Scalar> ParseQuantity(Tokens& tokens, std::string_view key) {
  const Token& digits = tokens.Take();
  const auto number = ParseNumber<double>(digits.spelling);
  if (!number) return tokens.At(digits, "this is not a number");
  if (tokens.Peek().kind == Token::kWord && !IsConnective(tokens.Peek())) {
    const Token& unit = tokens.Take();
    const Result<double> factor = FactorOf(unit.spelling, key);
    if (!factor.ok()) return tokens.At(unit, factor.error().message);
    if (!std::isfinite(*number * *factor)) return tokens.At(digits, "this is too large");
    return *number * *factor;
  }
  if (const auto whole = ParseNumber<int64_t>(digits.spelling)) return *whole;
  if (const auto whole = ParseNumber<uint64_t>(digits.spelling)) return *whole;
  return *number;
}

Result<Scalar> ParseValue(Tokens& tokens, std::string_view key) {
  if (tokens.Peek().kind == Token::kNumber) return ParseQuantity(tokens, key);
  const Token& token = tokens.Take();
  if (token.kind == Token::kText) return std::string(token.Unquoted());
  if (IsOneOf(token.spelling, {"true", "false"})) return token.spelling == "true";
  return tokens.At(token, "expected a number, text in quotes, true or false");
}

// If the value has the wrong type for the condition, the error points at `source`.
Status AddValue(Condition& condition, Scalar value, const Tokens& tokens, const Token& source) {
  const Type type = TypeOf(value);
  const auto expected =
      condition.values.empty() ? TypeOfKey(condition.key) : TypeOf(condition.values.front());
  if (expected && type != expected) {
    return tokens.At(source, fmt::format("{} is {}, not {}", condition.key,
                                         kTypeNames.at(static_cast<size_t>(*expected)),
                                         kTypeNames.at(static_cast<size_t>(type))));
  }
  if (condition.relation == Condition::kContains) {
    if (type != Type::kText) return tokens.At(source, "only text contains anything");
  } else if (condition.relation > Condition::kDiffers && type != Type::kNumber) {
    return tokens.At(source, "only numbers have an order");
  }
  condition.values.push_back(std::move(value));
  return {};
}

Status ReadValue(Tokens& tokens, Condition& condition) {
  const Token& first = tokens.Peek();
  Scalar value = FEDAGG_TRY(ParseValue(tokens, condition.key));
  return AddValue(condition, std::move(value), tokens, first);
}

Status Expect(Tokens& tokens, std::string_view symbol) {
  if (tokens.TakeIf(symbol)) return {};
  return tokens.At(tokens.Peek(), fmt::format("expected {}", symbol));
}

Status ReadKey(Tokens& tokens, Condition& condition) {
  const Token& token = tokens.Take();
  if (token.kind != Token::kQuotedKey && (token.kind != Token::kWord || IsConnective(token))) {
    return tokens.At(token, "expected the name of a property");
  }
  condition.key = token.Unquoted();
  return {};
}

Status Read(Tokens& tokens, Condition& condition) {
  const Token& first = tokens.Peek();
  FEDAGG_TRY(ReadKey(tokens, condition));
  if (first.spelling == "has" && tokens.TakeIf("(")) {
    condition.relation = Condition::kExists;
    FEDAGG_TRY(ReadKey(tokens, condition));
    return Expect(tokens, ")");
  }
  if (tokens.TakeIf("in")) {
    FEDAGG_TRY(Expect(tokens, "["));
    do {
      FEDAGG_TRY(ReadValue(tokens, condition));
    } while (tokens.TakeIf(","));
    return Expect(tokens, "]");
  }
  for (const auto& [spelling, relation] : kRelations) {
    if (!tokens.TakeIf(spelling)) continue;
    condition.relation = relation;
    return ReadValue(tokens, condition);
  }
  if (!IsOneOf(tokens.Peek().spelling, {"and", "or", ",", ")", ""})) {
    return tokens.At(tokens.Peek(), "expected ==, !=, <, <=, >, >=, in or contains");
  }
  return AddValue(condition, true, tokens, first);
}

// A double would round a 64-bit integer.
long double ToLongDouble(const Scalar& number) {
  if (const auto* whole = std::get_if<int64_t>(&number)) return static_cast<long double>(*whole);
  if (const auto* whole = std::get_if<uint64_t>(&number)) return static_cast<long double>(*whole);
  return std::get<double>(number);
}

bool Holds(const Scalar& left, Condition::Relation relation, const Scalar& right) {
  const auto equal = [&] {
    return TypeOf(left) == Type::kNumber ? ToLongDouble(left) == ToLongDouble(right)
                                         : left == right;
  };
  switch (relation) {
      // clang-format off
    case Condition::kIsAmong: return equal();
    case Condition::kDiffers: return !equal();
    case Condition::kBelow:   return ToLongDouble(left) < ToLongDouble(right);
    case Condition::kAtMost:  return ToLongDouble(left) <= ToLongDouble(right);
    case Condition::kAbove:   return ToLongDouble(left) > ToLongDouble(right);
    case Condition::kAtLeast: return ToLongDouble(left) >= ToLongDouble(right);
      // clang-format on
    default:
      return std::get<std::string>(left).find(std::get<std::string>(right)) != std::string::npos;
  }
}

}  // namespace

Result<Condition> Condition::Parse(Tokens& tokens) {
  const Token& first = tokens.Peek();
  Condition condition;
  FEDAGG_TRY(Read(tokens, condition));
  condition.text = tokens.Since(first);
  return condition;
}

Truth Condition::For(const ScalarMap& properties) const {
  const auto entry = properties.find(key);
  if (relation == kExists) return entry != properties.end() ? Truth::kTrue : Truth::kFalse;
  if (entry == properties.end() || TypeOf(entry->second) != TypeOf(values.front())) {
    return Truth::kUnknown;
  }
  const auto fits = [&](const Scalar& value) { return Holds(entry->second, relation, value); };
  return std::ranges::any_of(values, fits) ? Truth::kTrue : Truth::kFalse;
}

bool IsTextKey(std::string_view key) { return TypeOfKey(key) == Type::kText; }

}  // namespace fedagg
