#pragma once

#include <map>
#include <memory>
#include <optional>
#include <string>

#include "server/aggregation/layout_change.h"
#include "server/aggregation/round_aggregator.h"
#include "server/store/run_folder.h"
#include "server/transport/channel.h"

namespace fedagg {

struct CommitResult {
  Result<GlobalModel> model;
  UploadTarget target;  // For the updates of that model.
  RuleOutcome rule;
  std::optional<double> aggregate_seconds;          // Nothing for the first model.
  std::optional<double> save_seconds;               // Nothing for one that was on disk already.
  RecoveryAction recourse = RecoveryAction::kNone;  // kStop for a failed write too.
};

// Turns each round's updates into the next model, and that into a checkpoint. All calls come from
// one thread.
class AggregationWorker {
 public:
  // Both must outlive it.
  AggregationWorker(const AggregationSetup& setup, RunFolder& folder)
      : setup_(setup), folder_(folder) {}

  // Where the last round was aggregated, and why. Empty while the model has no tensors.
  std::string_view backend() const { return backend_; }
  std::string backend_reason() const {
    return aggregator_ != nullptr ? aggregator_->dispatcher().why() : "";
  }

  // One of these two comes first.
  CommitResult Begin(SealedModel initial_model, CoordinatorState progress);
  CommitResult Resume(const Checkpoint& checkpoint);

  void Add(const std::string& client, double weight, Update update);
  CommitResult Finish(const Model& global, CoordinatorState progress);
  void Discard();

 private:
  Status Restore(const Checkpoint& checkpoint);
  Status StartFrom(const Model& model, std::vector<bool> buffers);
  RoundOutcome FinishInNewLayout(const Model& global);
  CommitResult Commit(SealedModel model, CoordinatorState progress);
  UploadTarget TargetAfter(uint64_t round) const;

  const AggregationSetup& setup_;
  RunFolder& folder_;
  std::unique_ptr<RoundAggregator> aggregator_;  // Null while the model has no tensors.
  std::string_view backend_;
  std::map<std::string, ProposedUpdate> proposed_;  // In this round.
};

}  // namespace fedagg
