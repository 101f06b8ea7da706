#pragma once

#include <map>
#include <span>
#include <string>
#include <vector>

#include "core/aggregate/pipeline_runner.h"
#include "core/aggregate/raw_round.h"
#include "core/tensor/schema.h"

// Aggregates updates that are in the caller's memory, and whose values have not been checked.
namespace fedagg {

struct FilteredResult {
  std::map<size_t, std::string> left_out;  // The reason, by the position of the update.
  RuleScores ranking;         // Covers all updates. An update that was left out scores NaN.
  std::vector<bool> buffers;  // For each tensor, whether it was treated as a buffer.
};

// Leaves out each update whose values a server would refuse, writes each tensor of the next model
// to `out`, and commits the round. Valid updates cost no extra pass: an invalid value shows in the
// results of the back end's primitives, and only then are the updates searched.
Result<FilteredResult> AggregateFinite(PipelineRunner& runner, const RawRound& round,
                                       std::span<std::byte* const> out);

}  // namespace fedagg
