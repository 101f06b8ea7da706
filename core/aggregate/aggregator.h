#pragma once

#include <map>
#include <memory>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "core/aggregate/accumulator.h"
#include "core/aggregate/pipeline_runner.h"
#include "core/update/update_store.h"

namespace fedagg {

struct RoundResult {
  SealedModel model;
  // As in RuleScores, but by client name.
  std::vector<std::string> kept;
  std::map<std::string, double> scores;
};

// Runs rounds of whole models through a pipeline. Updates go to an Accumulator as they arrive. At
// the end of a round the aggregate goes through the optimiser, and the result is checked and
// committed. One thread at a time may call it.
class Aggregator {
 public:
  // `backend` must outlive the aggregator. `global` is the model that the first round starts from.
  //
  // `buffers` has one flag for each tensor. If it is empty, the pipeline's list of buffers is used,
  // and the call fails if that list does not match the model. New models take their memory from
  // `store`, or from a private store if `store` is null.
  static Result<std::unique_ptr<Aggregator>> Make(Pipeline pipeline, Backend& backend,
                                                  SealedModel global,
                                                  std::vector<bool> buffers = {},
                                                  std::shared_ptr<UpdateStore> store = nullptr);

  Aggregator(const Aggregator&) = delete;
  Aggregator& operator=(const Aggregator&) = delete;

  const Schema& schema() const { return store_->schema(); }

  // Gives access to the pipeline, its back end and the state of its stages.
  PipelineRunner& runner() { return runner_; }

  // Continues as if `rounds` rounds had been committed. See PipelineRunner::Resume.
  Status Resume(uint64_t rounds) { return runner_.Resume(BlocksWithoutData(), rounds); }

  // Makes the next round start from `global`, instead of the result of the last round. Call it
  // between rounds. The model must have only finite values.
  void SetGlobal(SealedModel global) { global_ = std::move(global); }

  // Continues on another back end, and takes the memory there that a round must have. Call it
  // between rounds. After an error the aggregator is on the new back end, and may be moved again.
  Status MoveTo(Backend& backend);

  // `update` has the global model's schema. Each client adds at most one update in a round. If the
  // back end fails here, Finish reports the error.
  void Add(const std::string& client, double weight, SealedModel update);

  // Ends the round, even if it fails. On success the result becomes the global model. A rule breaks
  // ties in favour of the client whose name sorts first. The step from the global model to the
  // aggregate is multiplied by `step_scale` before the optimiser sees it.
  Result<RoundResult> Finish(double step_scale = 1);

  // Like Finish, for a round whose clients have clipped their own steps, and whose updates were
  // summed elsewhere. The pipeline must have differential privacy.
  Result<RoundResult> Finish(const ClippedAggregate& aggregate);

  // Ends the round without a result.
  void Discard();

 private:
  // Writes the aggregate to the outputs of the blocks.
  using AggregateWriter = std::function<Result<ClientScores>(std::span<const Block>)>;

  Aggregator(Pipeline pipeline, Backend& backend) : runner_(std::move(pipeline), backend) {}

  std::vector<Block> BlocksWithoutData() const;
  Result<std::unique_ptr<Accumulator>> MakeAccumulator();
  Status Reserve();
  void BeginRound();
  Result<ClientScores> WriteScaled(std::span<const Block> blocks, double step_scale);
  Result<RoundResult> FinishWith(const AggregateWriter& write);
  Result<RoundResult> MakeNextModel(const AggregateWriter& write);

  PipelineRunner runner_;
  std::shared_ptr<UpdateStore> store_;
  std::vector<ModelRange> ranges_;
  SealedModel global_;
  // Keeps the last result on the devices, because the next round reads it as the global model.
  std::optional<MirroredModel> last_result_;
  std::unique_ptr<Accumulator> accumulator_;  // Null until the first use of the back end.
  std::optional<Status> round_status_;        // The round's first error. Empty between rounds.
};

}  // namespace fedagg
