#pragma once

#include <memory>
#include <span>
#include <utility>
#include <vector>

#include "core/aggregate/batch.h"
#include "core/aggregate/optimizers/optimizer.h"
#include "core/aggregate/stage.h"

namespace fedagg {

// Runs an optimiser, and owns its moments. The moments stay in host memory, so the stage can move
// to another back end between rounds, even if the old back end has failed.
class OptimizerStage final : public StatefulStage {
 public:
  explicit OptimizerStage(Optimizer optimizer) : optimizer_(std::move(optimizer)) {}

  Status Allocate(std::span<const ArrayType> blocks, uint64_t rounds) override;
  void Commit() override;
  std::vector<StateTensor> State() override;
  Status ResetState() override;

  // Takes the memory that steps need on `backend`. Does nothing if the stage is already attached.
  // `backend` must live until Detach, or until this object is destroyed.
  Status Attach(Backend& backend);
  void Detach() { moments_.reset(); }

  // Replaces the aggregate in the outputs of the blocks with the next model. The stage must be
  // attached. Rounds count from 1.
  Status Step(std::span<const Block> trained, uint64_t round);

  // Sets to zero each value of fedavgm's momentum that is large enough to overflow the model by
  // itself. Returns whether there was any. If so, the stage must be attached again.
  bool DropOversizedMomentum();

 private:
  Optimizer optimizer_;
  std::vector<MomentState> states_;   // One for each trained block.
  std::unique_ptr<Moments> moments_;  // Refers to `states_`. Null while the stage is detached.
};

}  // namespace fedagg
