#pragma once

#include <map>
#include <memory>
#include <string>

#include "server/aggregation/round_aggregator.h"

// Round one, when most of its updates have another layout than the first model: that model had no
// tensors, or integers where the clients return floats.
namespace fedagg {

struct ProposedUpdate {
  double weight;
  Update update;  // With a summary.
};

struct LayoutChange {
  RoundOutcome round;
  std::unique_ptr<RoundAggregator> aggregator;  // For the later rounds.
};

// Aggregates the round in the layout of `updates`, which pass CheckSameLayout. `buffers` are those
// of `global`. An error means that no round could be made in that layout.
Result<LayoutChange> ChangeLayout(const AggregationSetup& setup, const Model& global,
                                  const std::vector<bool>& buffers,
                                  const std::map<std::string, ProposedUpdate>& updates);

}  // namespace fedagg
