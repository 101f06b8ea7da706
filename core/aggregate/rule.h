#pragma once

#include <cstdint>
#include <functional>
#include <limits>
#include <optional>
#include <string>
#include <vector>

#include "core/aggregate/options.h"
#include "core/aggregate/updates.h"

namespace fedagg {

// The most updates for a rule that compares every pair: each n x n matrix then takes 256 MiB.
inline constexpr size_t kMaxPairwiseUpdates = 8192;
inline constexpr size_t kMaxIterations = 100'000;
inline constexpr size_t kNoLimit = std::numeric_limits<size_t>::max();

// A way to make one model of many. It decides on the host, and leaves the work that grows with the
// model to a back end.
struct Rule {
  std::string description;  // With its parameters, for messages: "krum with f=1".
  size_t least_updates = 1;
  size_t most_updates = kNoLimit;

  // Writes the aggregate of a number of updates within those bounds.
  std::function<Result<RuleScores>(const Updates&)> apply;

  // Set for the weighted mean, which can take updates one at a time: the most that one may weigh.
  std::optional<double> linear_weight_cap;
  bool uses_last_step = false;
  bool uses_reference = false;
  bool needs_majority = true;  // If it is robust. One that bounds each update by itself does not.
  bool is_coordinate_wise = false;  // Then no tensor has a say in the aggregate of another.
  bool is_median = false;           // Which statistics take under any robust rule.
  std::optional<std::string> needed_client;
};

// Changes the updates before a rule sees them.
struct PreAggregator {
  std::string description;
  size_t least_updates = 1;
  size_t most_updates = kNoLimit;
  size_t group_size = 1;  // Makes one update of so many, and one of any that are left.
  std::function<Status(Updates&, uint64_t round)> apply;
  bool uses_reference = false;
};

// What the maker of a rule or a pre-aggregator has to go on. Those of one method share it.
struct RuleContext {
  Result<size_t> RequireByzantine() {
    byzantine_used = true;
    if (byzantine) return *byzantine;
    return Fail("{} needs {}, the most clients that may be faulty", name, byzantine_spelling);
  }

  // "krum with f=1", or only the name if f was not given.
  std::string Describe() const {
    return byzantine ? fmt::format("{} with f={}", name, *byzantine) : name;
  }

  // The n for which the honest are a majority.
  size_t HonestMajority() const { return 2 * byzantine.value_or(0) + 1; }

  std::string name;  // Of what is being made.
  std::optional<size_t> byzantine;
  std::string_view byzantine_spelling;
  Options options;
  std::optional<uint64_t> seed;
  bool byzantine_used = false;
  bool bucketed = false;
  std::vector<std::string> warnings;  // For valid choices that are unlikely to be meant.
};

}  // namespace fedagg
