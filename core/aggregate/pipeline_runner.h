#pragma once

#include <memory>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "core/aggregate/pipeline.h"
#include "core/base/buffer.h"

namespace fedagg {

// One row of what a method carries from round to round.
struct StateTensor {
  // Checkpoints store it under this name.
  std::string Name() const { return fmt::format("{}.{}", role, block); }

  std::string_view role;
  size_t block;  // Among the trained ones.
  DType dtype;
  std::span<std::byte> values;
};

// Gives the rows the values that the method's first round starts from.
Status FillWithInitialState(const Pipeline& method, std::span<const StateTensor> rows);

// A method at work, with what it carries from round to round. A round is proposed, and committed
// only once the caller has found the result finite; so a round that fails leaves no trace.
class PipelineRunner {
 public:
  // `backend` must outlive this.
  PipelineRunner(Pipeline method, Backend& backend)
      : method_(std::move(method)), backend_(&backend) {}

  const Pipeline& method() const { return method_; }
  Backend& backend() const { return *backend_; }

  // Goes on with another back end, from the last commit. It needs nothing of the one it leaves.
  void MoveTo(Backend& backend);

  // Takes the memory that rounds of such blocks will need, which they otherwise do themselves.
  Status Reserve(std::span<const Block> blocks);

  // Writes the next model to the blocks' outputs. Statistics take the weighted mean under a linear
  // method, and under any other the median, since a mean would be a way round the rule.
  //
  // The scores are Krum's where the rule has them for the clients' own updates; else, if the batch
  // asks to be explained, each update's squared distance from the aggregate.
  Result<RuleScores> Propose(const Batch& batch);

  // The same for outputs that already hold a linear method's mean. The blocks need no rows.
  Status ProposeFromMean(std::span<const Block> blocks);

  // Keeps what the last proposal, which succeeded, means for later rounds.
  void Commit();

  // The error for a proposal whose result was not finite. Momentum that an earlier round left so
  // large that it can overflow the model by itself would fail every later round too. It is dropped,
  // and the error's code is then kTryAgain.
  Error Overflowed(const Error& fault);

  // The state as of the last commit; nothing before the first.
  std::vector<StateTensor> Carried();

  // Instead of a first round: goes on as if `rounds` of such blocks had been committed. The caller
  // must then fill in the rows of Carried.
  Status Resume(std::span<const Block> blocks, uint64_t rounds);

 private:
  // What is remembered of one trained block.
  struct Memory {
    DType dtype;
    size_t columns;
    std::optional<MomentState> state;
    // Half of the rule's step, which cannot overflow: the committed one, and the proposed.
    std::vector<Buffer> half_steps;
  };

  Status ReserveOnHost(std::span<const Block> blocks);
  Status Prepare(std::span<const Block> trained);
  Result<Memory> NewMemory(const Rows& rows) const;
  Status AggregateStatistics(std::span<const Block> blocks, std::span<const double> weights);
  Result<RuleScores> AggregateTrained(const Batch& trained);
  Status Advance(std::span<const Block> trained);
  Status RememberStep(std::span<const Block> trained);

  Pipeline method_;
  Backend* backend_;
  uint64_t round_ = 1;
  std::vector<Memory> memory_;
  std::unique_ptr<Moments> moments_;  // Refers to the states in `memory_`.
};

}  // namespace fedagg
