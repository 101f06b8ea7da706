#pragma once

#include <map>
#include <memory>
#include <optional>
#include <string>

#include "server/aggregation/layout_change.h"
#include "server/aggregation/model_publisher.h"
#include "server/aggregation/round_aggregator.h"
#include "server/aggregation/secure_sums.h"
#include "server/store/checkpoints.h"
#include "server/store/run_store.h"
#include "server/transport/channel.h"

namespace fedagg {

// A model that is now on disk, or the reason why there is none.
struct CommitResult {
  Result<PublishedModel> model;
  UploadTarget target;  // Where the updates that start from `model` must be uploaded to.
  RuleOutcome rule;
  std::optional<double> aggregate_seconds;          // Absent for the first model.
  std::optional<double> save_seconds;               // Absent if the model was already on disk.
  RecoveryAction recovery = RecoveryAction::kNone;  // A failed write also gives kStop.
};

// Turns the updates of each round into the next model, and commits that model to the store
// together with the pipeline's state. All calls come from one thread.
class ModelCommitter {
 public:
  // `setup` and `store` must outlive this object.
  ModelCommitter(const AggregationSetup& setup, RunStore& store) : setup_(setup), store_(store) {}

  // The back end that aggregated the last round, and the reason. Both are empty while the model has
  // no tensors.
  std::string_view backend() const { return backend_; }
  std::string backend_reason() const {
    return rounds_ != nullptr ? rounds_->selector().reason() : "";
  }

  // For each tensor of the model, whether it is a buffer.
  const std::vector<bool>& buffers() const { return buffers_; }

  // Call one of these two methods first, and only once.
  CommitResult Begin(SealedModel initial_model, CoordinatorState run_state);
  CommitResult Resume(const Checkpoint& checkpoint);

  // See RoundAggregator::Add.
  void Add(const std::string& client, double weight, Update update, const SealedModel& stale_base);

  // Under secure aggregation, these two replace Add. See SecureSums.
  void AddMasked(size_t group, const Model& masked) { secure_->Add(group, masked); }
  void SetMaskedGroups(std::vector<MaskedGroup> groups) { masked_groups_ = std::move(groups); }

  // Ends the round. `global` is the model that was committed last. See Aggregator::Finish for
  // `step_scale`.
  CommitResult Finish(const Model& global, CoordinatorState run_state, double step_scale);

  // Ends the round without a result.
  void Discard();

 private:
  Status Restore(const Checkpoint& checkpoint);
  Status StartFrom(SealedModel model, std::vector<bool> buffers);
  RoundOutcome FinishInNewLayout(const Model& global);
  ModelPublisher::Source SourceOf(uint64_t round, const SealedModel& model) const;
  Result<uint64_t> Save(const SealedModel& model, CoordinatorState run_state);
  CommitResult Commit(const SealedModel& model, CoordinatorState run_state);
  CommitResult Publish(const SealedModel& model, const ModelVersion& version);

  const AggregationSetup& setup_;
  RunStore& store_;
  // These two are empty while the model has no tensors. `rounds_` never sees a frozen tensor.
  std::unique_ptr<RoundAggregator> rounds_;
  std::optional<ModelPublisher> publisher_;
  std::shared_ptr<const FrozenTensors> frozen_;  // Null if there are none.
  std::unique_ptr<SecureSums> secure_;           // Null without secure aggregation.
  std::vector<MaskedGroup> masked_groups_;
  std::vector<bool> buffers_;
  std::string_view backend_;
  // This round's updates that propose another layout.
  std::map<std::string, ProposedUpdate> proposed_;
};

}  // namespace fedagg
