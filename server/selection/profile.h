#pragma once

#include <array>
#include <limits>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "server/selection/plan.h"

namespace fedagg {

// What a client's properties mean under a selection plan. It is computed when the properties
// arrive, so that no round has to read them.
struct Profile {
  static constexpr double kUnknown = -std::numeric_limits<double>::infinity();

  static Profile Of(const ScalarMap& properties, const SelectionPlan& plan);

  std::optional<std::string> unmet;  // Why the client fails --require, if it does.
  std::string hardware_class;        // Empty if the client is in no class.
  // The --rank-by value, free VRAM, cores, clock speed and RAM. They are compared in this order,
  // and larger is stronger.
  std::array<double, 5> strength = {kUnknown, kUnknown, kUnknown, kUnknown, kUnknown};
  std::optional<double> estimated_speed;  // From the hardware. It has no unit.
};

// The client's values for the keys in --require, for example " (cpu_cores is 1)". It may be empty.
std::string RequiredValues(const ScalarMap& properties, const SelectionPlan& plan);

// Returns `common` with the settings of the client's class added. The class's settings win.
ScalarMap FitConfigFor(const Profile& profile, const SelectionPlan& plan, ScalarMap common);

// The keys that are used for ranking, but whose values in `properties` are not numbers.
std::vector<std::string_view> UnrankableKeys(const ScalarMap& properties,
                                             const SelectionPlan& plan);

// The keys that the plan's flags name, one on each line. A site that runs a Flower app reports
// only these entries of its node configuration, because the others may be secrets.
std::string NamedKeys(const SelectionPlan& plan);

// Returns a warning for each key that the plan uses and no client in `fleet` has.
std::vector<std::string> MissingKeys(std::span<const ScalarMap* const> fleet,
                                     const SelectionPlan& plan);

}  // namespace fedagg
