#pragma once

#include <array>
#include <limits>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "server/selection/plan.h"

namespace fedagg {

// What a plan makes of a client's properties. It is worked out when they come, so that no round has
// to read them.
struct Profile {
  static constexpr double kUnknown = -std::numeric_limits<double>::infinity();

  static Profile Of(const ScalarMap& properties, const SelectionPlan& plan);

  std::optional<std::string> unmet;  // Why --require leaves it out.
  std::string hardware_class;        // Empty if it is of none.
  // More is stronger: --rank-by, free VRAM, cores, clock and RAM.
  std::array<double, 5> strength = {kUnknown, kUnknown, kUnknown, kUnknown, kUnknown};
  std::optional<double> pace;  // A guess at its speed, in no unit.
};

// What the client has for the keys that --require asks about: " (cpu_cores is 1)", or nothing.
std::string RequiredValues(const ScalarMap& properties, const SelectionPlan& plan);

// `common`, under the settings of the client's class.
ScalarMap FitConfigFor(const Profile& profile, const SelectionPlan& plan, ScalarMap common);

// The keys that should rank this client, but are not numbers.
std::vector<std::string_view> UnrankableKeys(const ScalarMap& properties,
                                             const SelectionPlan& plan);

// A sentence for each key that the plan uses and none of these clients has.
std::vector<std::string> MissingKeys(std::span<const ScalarMap* const> fleet,
                                     const SelectionPlan& plan);

}  // namespace fedagg
