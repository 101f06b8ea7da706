#include "core/aggregate/optimizers/optimizer.h"

#include <algorithm>
#include <array>
#include <cmath>

#include <fmt/ranges.h>

#include "core/aggregate/options.h"

namespace fedagg {
namespace {

struct OptimizerEntry {
  std::string_view name;
  StepSettings defaults;
};

constexpr auto kOptimizers = std::to_array<OptimizerEntry>({
    {"fedavgm", {StepKind::kMomentum, 1, 0.9}},
    {"fedadam", {StepKind::kAdam, 0.1, 0.9, 0.99, 1e-3}},
    {"fedyogi", {StepKind::kYogi, 0.01, 0.9, 0.99, 1e-3}},
    {"fedadagrad", {StepKind::kAdagrad, 0.1, 0, 0, 1e-3}},
});

Result<Optimizer> Configure(const OptimizerEntry& entry, Options& options) {
  Optimizer optimizer{.settings = entry.defaults};
  StepSettings& settings = optimizer.settings;
  std::vector<std::string> shown;
  const auto read = [&](std::string_view key, const Range& range, double& value) -> Status {
    value = FEDAGG_TRY(options.Number(key, range)).value_or(value);
    shown.push_back(fmt::format("{}={}", key, value));
    return {};
  };

  FEDAGG_TRY(read("learning_rate", kPositive, settings.learning_rate));
  if (settings.kind == StepKind::kMomentum) {
    FEDAGG_TRY(read("momentum", kFraction, settings.beta_1));
  } else {
    FEDAGG_TRY(read("beta_1", kFraction, settings.beta_1));
    if (settings.kind != StepKind::kAdagrad) FEDAGG_TRY(read("beta_2", kFraction, settings.beta_2));
    FEDAGG_TRY(read("tau", kPositive, settings.tau));
    const bool as_flower = FEDAGG_TRY(options.Switch("flower"));
    if (as_flower) shown.emplace_back("as in Flower");
    settings.initial_second_moment = as_flower ? 0 : settings.tau * settings.tau;
    optimizer.corrects_bias = as_flower && settings.kind == StepKind::kAdam;
  }
  optimizer.description = fmt::format("{} with {}", entry.name, fmt::join(shown, ", "));
  return optimizer;
}

}  // namespace

StepSettings Optimizer::SettingsFor(uint64_t round) const {
  StepSettings scaled = settings;
  if (corrects_bias) {
    const auto power = static_cast<double>(round + 1);
    scaled.learning_rate *=
        std::sqrt(1 - std::pow(scaled.beta_2, power)) / (1 - std::pow(scaled.beta_1, power));
  }
  return scaled;
}

Result<std::optional<Optimizer>> MakeOptimizer(const std::string& name, const ScalarMap& options) {
  Options reader("optimizer " + name, options);
  std::optional<Optimizer> optimizer;
  if (const auto* entry = std::ranges::find(kOptimizers, name, &OptimizerEntry::name);
      entry != kOptimizers.end()) {
    optimizer = FEDAGG_TRY(Configure(*entry, reader));
  } else if (name != "none") {
    return Fail("unknown optimizer '{}': choose from {}", name, fmt::join(OptimizerNames(), ", "));
  }
  FEDAGG_TRY(reader.CheckNoneUnknown());
  return optimizer;
}

std::vector<std::string_view> OptimizerNames() {
  std::vector<std::string_view> names = {"none"};
  for (const OptimizerEntry& entry : kOptimizers) names.push_back(entry.name);
  return names;
}

}  // namespace fedagg
