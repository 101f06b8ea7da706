#include "cli/settings/selection_flags.h"

#include <algorithm>
#include <cctype>

#include <fmt/ranges.h>

namespace fedagg::cli {
namespace {

constexpr size_t kMaxClassNameBytes = 64;

Result<Policy> ParsePolicy(std::string_view text) {
  const auto* name = std::ranges::find(kPolicyNames, text);
  if (name != kPolicyNames.end()) return static_cast<Policy>(name - kPolicyNames.begin());
  return Fail("'{}' is not one of {}", text, fmt::join(kPolicyNames, ", "));
}

Result<RankKey> ParseRankKey(std::string_view text) {
  const bool smallest_first = text.starts_with('-');
  std::string key = FEDAGG_TRY(NonEmpty(text.substr(smallest_first ? 1 : 0)));
  if (IsTextKey(key)) return Fail("{} is text, and only numbers have an order", key);
  return RankKey{std::move(key), smallest_first};
}

Result<std::optional<Expression>> ParseRequirement(std::string_view text) {
  if (Trim(text).empty()) return std::nullopt;
  return FEDAGG_TRY(Expression::Parse(text));
}

Result<double> ParseFactor(std::string_view text) {
  const double factor = ParseNumber<double>(text).value_or(0);
  if (factor >= 1 && factor <= 100) return factor;
  return Fail("'{}' is not a factor from 1 to 100; 1.3 invites 30% more", text);
}

Result<double> ParseShare(std::string_view text) {
  const bool percent = text.ends_with('%');
  const auto number = ParseNumber<double>(text.substr(0, text.size() - (percent ? 1 : 0)));
  const double share = number.value_or(-1) / (percent ? 100 : 1);
  if (share >= 0 && share <= 1) return share;
  return Fail("'{}' is not a share from 0 to 1, such as 0.1 or 10%", text);
}

// A class that is defined again keeps its position in the list.
Status DefineClass(std::vector<HardwareClass>& classes, std::string_view name,
                   std::string_view expression) {
  const auto fits = [](unsigned char c) { return std::isalnum(c) != 0 || c == '_' || c == '-'; };
  if (name.empty() || name.size() > kMaxClassNameBytes || !std::ranges::all_of(name, fits)) {
    return Fail("the name '{}' is not up to {} letters, digits, _ and -; write NAME=EXPR",
                Truncate(name, kMaxClassNameBytes), kMaxClassNameBytes);
  }
  Expression members = FEDAGG_TRY(Expression::Parse(expression).In(name));
  const auto defined = std::ranges::find(classes, name, &HardwareClass::name);
  if (defined == classes.end()) {
    classes.push_back({std::string(name), std::move(members)});
  } else {
    defined->members = std::move(members);
  }
  return {};
}

Flag ClassFlag(std::vector<HardwareClass>& classes) {
  return {"class", "NAME=EXPR", "A class of hardware; a client is of the first that fits it",
          [&classes](std::string_view text) -> Status {
            const size_t equals = text.find('=');
            if (equals == std::string_view::npos || text.substr(equals).starts_with("==")) {
              return Fail("'{}' is not NAME=EXPR", text);
            }
            return DefineClass(classes, Trim(text.substr(0, equals)), text.substr(equals + 1));
          },
          [&classes](std::string_view name, const Scalar& expression) {
            return DefineClass(classes, name, ToString(expression));
          }};
}

}  // namespace

std::vector<Flag> SelectionFlags(SelectionPlan& plan) {
  return {
      {"select", "NAME",
       fmt::format("{} [random; strongest with --rank-by]", fmt::join(kPolicyNames, ", ")),
       Into(plan.select, ParsePolicy)},
      {"require", "EXPR,...", "Choose only clients that meet it, such as 'ram_bytes >= 4GiB'",
       Into(plan.require, ParseRequirement)},
      {"rank-by", "KEY", "The strongest has the most of this property; -KEY, the least",
       Into(plan.rank_by, ParseRankKey)},
      {"over-select", "FACTOR", "Invite so many times --clients-per-round, and take the first [1]",
       Into(plan.over_select, ParseFactor)},
      {"fair-share", "SHARE", "Of accepted updates, from rarely heard clients [0]",
       Into(plan.fair_share, ParseShare)},
      ClassFlag(plan.classes),
      PairsFlag("class-config", "Overrides --fit-config for a class; may be repeated",
                plan.class_config, "CLASS.KEY=VALUE"),
      {"refresh-properties", "N", "Ask for properties again every N rounds; 0 for never [0]",
       Into(plan.refresh_every, WholeNumber(0))},
      {"node-properties", "KEY,...", "More keys of a Flower site's --node-config that it reports",
       Into(plan.node_properties, ListOf(NonEmpty))},
  };
}

}  // namespace fedagg::cli
