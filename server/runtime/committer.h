#pragma once

#include <map>
#include <memory>
#include <optional>
#include <string>

#include "server/runtime/layout_change.h"
#include "server/runtime/round_aggregator.h"
#include "server/runtime/run_folder.h"
#include "server/runtime/transport.h"

namespace fedagg {

struct Commitment {
  Result<GlobalModel> model;
  UploadTarget target;  // For the updates of that model.
  RuleOutcome rule;
  std::optional<double> aggregate_seconds;  // Nothing for the first model.
  std::optional<double> save_seconds;       // Nothing for one that was on disk already.
  Recourse recourse = Recourse::kNone;      // kStop for a failed write too.
};

// Turns each round's updates into the next model, and that into a checkpoint. All calls come from
// one thread.
class Committer {
 public:
  // Both must outlive it.
  Committer(const AggregationSetup& setup, RunFolder& folder) : setup_(setup), folder_(folder) {}

  // Where the last round was aggregated, and why. Empty while the model has no tensors.
  std::string_view backend() const { return backend_; }
  std::string backend_reason() const {
    return aggregator_ != nullptr ? aggregator_->dispatcher().why() : "";
  }

  // One of these two comes first.
  Commitment Begin(SealedModel initial_model, Progress progress);
  Commitment Resume(const Checkpoint& checkpoint);

  void Add(const std::string& client, double weight, Update update);
  Commitment Finish(const Model& global, Progress progress);
  void Discard();

 private:
  Status Restore(const Checkpoint& checkpoint);
  Status StartFrom(const Model& model, std::vector<bool> buffers);
  Dispatched FinishInNewLayout(const Model& global);
  Commitment Commit(SealedModel model, Progress progress);
  UploadTarget TargetAfter(uint64_t round) const;

  const AggregationSetup& setup_;
  RunFolder& folder_;
  std::unique_ptr<RoundAggregator> aggregator_;  // Null while the model has no tensors.
  std::string_view backend_;
  std::map<std::string, ProposedUpdate> proposed_;  // In this round.
};

}  // namespace fedagg
