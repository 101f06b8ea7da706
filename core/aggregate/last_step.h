#pragma once

#include <span>
#include <vector>

#include "core/aggregate/batch.h"
#include "core/aggregate/stage.h"
#include "core/base/buffer.h"

namespace fedagg {

// The state of a rule that starts from its step in the previous round. A step is the aggregate
// minus the global model. Half of the step is stored, because the whole step could overflow.
class LastStep final : public StatefulStage {
 public:
  Status Allocate(std::span<const ArrayType> blocks, uint64_t rounds) override;
  void Commit() override;
  std::vector<StateTensor> State() override;
  Status ResetState() override;

  // Half of the committed step, with one row for each trained block.
  std::vector<const std::byte*> HalfSteps() const;

  // Computes this round's step from the outputs of the blocks, which hold the aggregate.
  Status Record(Backend& backend, std::span<const Block> trained);

 private:
  struct BlockState {
    DType dtype;
    Buffer committed;
    Buffer recorded;
  };

  std::vector<BlockState> blocks_;
};

}  // namespace fedagg
