#pragma once

#include <array>
#include <span>
#include <string_view>

#include "server/config/server_config.h"

// The one table of which features a run can have together. docs/combinations.md shows it to users.
namespace fedagg {

struct Feature {
  std::string_view name;  // As messages and the manual write it.
  bool (*is_used)(const ServerConfig& config);
};

// `feature` cannot be combined with any of `others`. The list ends at its first empty name.
struct Conflict {
  std::string_view feature;
  std::array<std::string_view, 5> others;
  std::string_view reason;
};

std::span<const Feature> Features();
std::span<const Conflict> Conflicts();

// Fails with the first conflict among the features that `config` uses.
Status CheckCombinations(const ServerConfig& config);

// Whether `config` uses a feature that a --deterministic run cannot have.
bool DependsOnTiming(const ServerConfig& config);

}  // namespace fedagg
