#pragma once

#include <map>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "core/update/upload_sink.h"
#include "server/aggregation/aggregation_setup.h"
#include "server/aggregation/memory_plan.h"

namespace fedagg {

// What the caller should do about a round that failed.
enum class RecoveryAction {
  kNone,   // The updates caused the failure.
  kRetry,  // The GPU or the optimiser's state caused the failure, and that cause has been removed.
  kStop,   // The run cannot continue, for example because its only back end has failed.
};

struct RoundOutcome {
  Result<RoundResult> aggregate;
  std::string_view backend;
  RecoveryAction recovery = RecoveryAction::kNone;
};

// Runs the server's rounds for models of one layout. It adds to an Aggregator what a long run
// needs: a memory budget for the uploads, a fixed order under --deterministic, infinities in the
// model, and recovery from a GPU failure. All calls come from one thread.
class RoundAggregator {
 public:
  // `global` is the model that the first round starts from. `buffers` has one flag for each tensor.
  // `pipeline` is used instead of the pipeline in `setup`. `setup` must outlive the result. See
  // PlanMemory for `frozen_bytes`.
  static Result<std::unique_ptr<RoundAggregator>> Make(const AggregationSetup& setup,
                                                       Pipeline pipeline, SealedModel global,
                                                       std::vector<bool> buffers,
                                                       size_t frozen_bytes = 0);

  // Use these to save or restore the pipeline's state, and to report the back end.
  Aggregator& aggregator() { return *aggregator_; }
  const BackendSelector& selector() const { return *selector_; }

  const std::vector<bool>& buffers() const { return buffers_; }

  const SealedModel& global() const { return global_; }
  const MemoryPlan& memory_plan() const { return memory_plan_; }

  // Where the updates of the next round must be uploaded to.
  UploadTarget target() const { return {store_, fixed_}; }

  // Each client adds at most one update in a round. If the update started from an older model than
  // global(), `stale_base` is that model, and the update's step is applied to global().
  void Add(const std::string& client, double weight, Update update,
           const SealedModel& stale_base = nullptr);

  // Ends the round, even if it fails. On success the next round starts from the result. See
  // Aggregator::Finish for `step_scale`.
  RoundOutcome Finish(double step_scale = 1);
  RoundOutcome Finish(const ClippedAggregate& aggregate);

  // Ends the round without a result.
  void Discard();

 private:
  struct HeldUpdate {
    double weight;
    SealedModel model;
  };

  // The state of one round, from its first update to its end.
  struct Round {
    Status status;  // The first error before an update reached the aggregator.
    size_t updates = 0;
    // The updates that have yet to be added in order of name, or may have to be added again.
    std::map<std::string, HeldUpdate> held;
    // If the global model has infinities, this is a copy with zeros in their place.
    std::shared_ptr<Model> finite_global;
    std::map<std::string, FixedValues::Weighted> at_infinities;  // What each update had there.
  };

  RoundAggregator() = default;

  using Finisher = std::function<Result<RoundResult>()>;

  void EnsureRound();
  Status BeginRound();
  void AddHeldUpdates();
  RoundOutcome FinishWith(const Finisher& finish);
  RoundOutcome FinishOrRecover(const Finisher& finish);
  SealedModel RestoreInfinities(const Model& aggregate);

  std::vector<bool> buffers_;
  SealedModel global_;  // With its infinities. The aggregator sees only a finite copy.
  std::shared_ptr<UpdateStore> store_;
  std::shared_ptr<const FixedValues> fixed_;
  MemoryPlan memory_plan_{};
  Backends paged_backends_;
  std::unique_ptr<Aggregator> aggregator_;
  std::optional<BackendSelector> selector_;
  bool adds_by_name_ = false;  // The last bits of a streaming sum depend on the order of its terms.
  std::optional<Round> round_;
};

}  // namespace fedagg
