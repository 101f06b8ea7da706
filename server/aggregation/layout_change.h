#pragma once

#include <map>
#include <memory>
#include <string>

#include "server/aggregation/round_aggregator.h"

// Runs round one when most of its updates have a different layout from the first model. That
// happens if the first model had no tensors, or had integers where the clients return floats.
namespace fedagg {

struct ProposedUpdate {
  double weight;
  Update update;  // It has a summary.
};

struct LayoutChange {
  RoundOutcome round;
  std::unique_ptr<RoundAggregator> rounds;  // Runs the later rounds in the new layout.
};

// Aggregates the round in the layout of `updates`, which must pass CheckSameLayout with each other.
// `buffers` has one flag for each tensor of `global`. An error means that no round can run in the
// new layout. A failure of this round alone is reported in `round`.
Result<LayoutChange> ChangeLayout(const AggregationSetup& setup, const Model& global,
                                  const std::vector<bool>& buffers,
                                  const std::map<std::string, ProposedUpdate>& updates);

}  // namespace fedagg
