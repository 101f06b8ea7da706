#pragma once

#include <array>
#include <cmath>
#include <optional>
#include <string>
#include <vector>

#include "server/selection/expression.h"

namespace fedagg {

enum class Policy { kRandom, kStrongest, kSpeed, kOort };

inline constexpr std::array<std::string_view, 4> kPolicyNames = {"random", "strongest", "speed",
                                                                 "oort"};

inline std::string_view NameOf(Policy policy) {
  return kPolicyNames.at(static_cast<size_t>(policy));
}

struct RankKey {
  std::string key;
  bool smallest_first = false;
};

struct HardwareClass {
  std::string name;
  Expression members;
};

// How cohorts are chosen. docs/selection.md describes each field under its flag.
struct SelectionPlan {
  std::optional<Policy> select;
  std::optional<Expression> require;
  std::optional<RankKey> rank_by;
  double over_select = 1;
  double fair_share = 0;
  std::vector<HardwareClass> classes;  // A client belongs to the first class that matches.
  ScalarMap class_config;              // The keys have the form "CLASS.KEY".
  uint64_t refresh_every = 0;
  std::vector<std::string> node_properties;
  bool by_hook = false;  // A hook of the host program selects each cohort, in place of a policy.

  Policy policy() const { return select.value_or(rank_by ? Policy::kStrongest : Policy::kRandom); }

  // How many clients to invite to a round that wants `updates` updates. A small amount is
  // subtracted before rounding up, because in floating point a product such as 1.1 * 10 can be
  // slightly above its exact value.
  size_t Invitations(size_t updates) const {
    return static_cast<size_t>(std::ceil(over_select * static_cast<double>(updates) - 1e-6));
  }
};

}  // namespace fedagg
