#pragma once

#include <map>
#include <span>
#include <string>
#include <vector>

#include "core/aggregate/pipeline_runner.h"
#include "core/aggregate/raw_round.h"
#include "core/tensor/schema.h"

// Aggregates updates that lie in the caller's memory and whose values nobody has looked at.
namespace fedagg {

struct FilteredResult {
  std::map<size_t, std::string> left_out;  // Why, by the update's position.
  RuleScores verdict;         // Over all the updates. One that was left out scores NaN.
  std::vector<bool> buffers;  // A flag per tensor.
};

// Leaves out any update that a server would refuse for its values, writes each tensor of the next
// model to `out`, and commits the round. Clean updates are read no more often than the rule needs,
// since the primitives reveal a bad value as they go; only then is it looked for.
Result<FilteredResult> AggregateFinite(PipelineRunner& aggregation, const RawRound& round,
                                       std::span<std::byte* const> out);

}  // namespace fedagg
