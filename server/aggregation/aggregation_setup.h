#pragma once

#include <filesystem>
#include <functional>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "core/aggregate/backend_selector.h"
#include "core/compress/codec.h"
#include "server/config/memory_budget.h"

namespace fedagg {

// The settings and the back ends with which a run aggregates.
struct AggregationSetup {
  Pipeline pipeline;
  Backends backends;
  BackendSelector::Estimator estimate = MeasureCosts;
  std::optional<MemoryBudget> budget;
  bool deterministic = false;
  // All updates of a round may be complete before the first is added, as in a simulation.
  bool arrive_together = false;
  size_t max_updates = 0;           // The most that one round can have, however many clients join.
  bool is_asynchronous = false;     // Updates may start from older models.
  bool is_secure = false;           // The clients send masked steps.
  std::set<Codec> codecs;           // See CompressionPlan::Codecs.
  std::vector<std::string> frozen;  // The entries of --frozen.

  // The runtime fills in the other fields.
  std::filesystem::path spill_folder;
  std::function<void(const Error&)> on_out_of_space;  // See StoreLimits.
  size_t expected_updates = 0;                        // In one round.
};

}  // namespace fedagg
