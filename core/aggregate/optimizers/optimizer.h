#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "core/backend/step.h"
#include "core/base/result.h"
#include "core/base/scalar.h"

namespace fedagg {

// The settings of a server optimiser. It moves the global model, and uses the difference between
// the aggregate and the global model in place of a gradient. OptimizerStage runs it.
struct Optimizer {
  // Rounds count from 1.
  StepSettings SettingsFor(uint64_t round) const;

  std::string description;
  StepSettings settings;
  bool corrects_bias = false;  // Flower's FedAdam corrects the bias, but the paper's does not.
};

// Returns no optimiser if `name` is "none".
Result<std::optional<Optimizer>> MakeOptimizer(const std::string& name, const ScalarMap& options);

std::vector<std::string_view> OptimizerNames();

}  // namespace fedagg
