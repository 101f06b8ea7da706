#pragma once

#include <optional>
#include <span>
#include <vector>

#include "core/aggregate/apply_rule.h"
#include "core/aggregate/last_step.h"
#include "core/aggregate/optimizers/optimizer_stage.h"
#include "core/aggregate/pipeline.h"

namespace fedagg {

// Runs the stages of a pipeline on one back end, and owns the stages that have state.
//
// A round is a transaction: call Propose, check that the result is finite, and then call Commit.
// A round that is not committed leaves the state as it was.
class PipelineRunner {
 public:
  // `backend` must outlive this object.
  PipelineRunner(Pipeline pipeline, Backend& backend);

  const Pipeline& pipeline() const { return pipeline_; }
  Backend& backend() const { return *backend_; }

  // Continues from the last commit on another back end. This works even if the old back end has
  // failed.
  void MoveTo(Backend& backend);

  // Takes the memory for the state of a model with these blocks. Their rows are not read. Propose
  // does this too, so call it only if an Accumulator makes the aggregate.
  Status Reserve(std::span<const Block> blocks);

  // What the transforms and the rule may read in the coming round. Call Reserve first.
  RoundContext round();

  // Null without differential privacy.
  PrivacyStage* privacy() { return privacy_ ? &*privacy_ : nullptr; }

  // Runs ApplyRule and then Step, so that the outputs of the blocks hold the next model.
  Result<RuleScores> Propose(const Batch& batch);

  // Runs the stages that follow the rule. The outputs of the blocks hold the aggregate before the
  // call, and the next model after it. The blocks need no rows.
  Status Step(std::span<const Block> blocks);

  // Keeps the state that the last Step produced. That Step must have succeeded.
  void Commit();

  // Returns the error for a round whose result was not finite. Momentum that is large enough to
  // overflow the model by itself would also fail every later round. This drops such momentum, and
  // the error's code is then kTryAgain.
  Error Overflowed(const Error& fault);

  // The committed state of all stages, in the order of a checkpoint. Empty before the first commit.
  std::vector<StateTensor> State();

  // How many rounds have been committed, and the trained blocks for which they keep state.
  uint64_t rounds() const { return round_ - 1; }
  std::span<const ArrayType> state_layout() const { return state_layout_; }

  // Continues as if `rounds` rounds with these blocks had been committed. Call it instead of a
  // first round. Then fill in State(), or call ResetState.
  Status Resume(std::span<const Block> blocks, uint64_t rounds);

  // Gives State() the values that a first round starts from.
  Status ResetState();

 private:
  std::vector<StatefulStage*> StatefulStages();
  Status AllocateState(std::span<const Block> blocks, uint64_t rounds);

  Pipeline pipeline_;
  Backend* backend_;
  uint64_t round_ = 1;
  std::vector<ArrayType> state_layout_;  // The trained blocks for which state is allocated.
  std::optional<PrivacyStage> privacy_;
  std::optional<LastStep> last_step_;
  std::optional<OptimizerStage> optimizer_;
};

}  // namespace fedagg
