#pragma once

#include <vector>

#include "core/aggregate/pipeline.h"

// The stages that turn updates into an aggregate: the transforms and the rule. They change no
// state.
namespace fedagg {

// What those stages may read about earlier rounds.
struct RoundContext {
  uint64_t number = 1;
  std::vector<const std::byte*> half_steps;  // See LastStep. Empty if the rule has no last step.
  PrivacyStage* privacy = nullptr;           // Set if the pipeline has differential privacy.
};

Status ApplyTransforms(const Pipeline& pipeline, const RoundContext& round, Updates& updates);

// Runs the transforms and the rule, and writes the aggregate to the outputs of the blocks. The
// number of updates must have passed Pipeline::CheckCount.
//
// The scores are the rule's own if it has any and there is no transform. Otherwise, if
// `batch.explain` is set, a score is the squared distance of an update from the aggregate. With
// differential privacy the aggregate has noise, and there are no scores.
Result<RuleScores> ApplyRule(const Pipeline& pipeline, Backend& backend, const RoundContext& round,
                             const Batch& batch);

}  // namespace fedagg
