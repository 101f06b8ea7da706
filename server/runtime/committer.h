#pragma once

#include <map>
#include <memory>
#include <optional>
#include <string>

#include "core/aggregate/dispatcher.h"
#include "server/runtime/budget.h"
#include "server/runtime/run_folder.h"
#include "server/runtime/transport.h"

namespace fedagg {

struct AggregationSetup {
  Method method;
  Backends backends;
  Dispatcher::Estimator estimate = MeasureCosts;
  std::optional<MemoryBudget> budget;
  bool deterministic = false;
};

// How much of the updates the setup lets a store hold in memory, and how long others wait.
StoreLimits LimitsFor(const AggregationSetup& setup, const Schema& schema);

struct Commitment {
  Result<GlobalModel> model;
  RuleOutcome rule;
  std::optional<double> aggregate_seconds;  // Nothing for the first model.
  std::optional<double> save_seconds;       // Nothing for one that was on disk already.
  Recourse recourse = Recourse::kNone;      // kStop for a failed write too.
};

// Turns each round's updates into the next model, and that into a checkpoint. All calls come from
// one thread.
class Committer {
 public:
  // `setup` gives up its back ends, and `folder` must outlive the result.
  static Result<std::unique_ptr<Committer>> Make(AggregationSetup& setup,
                                                 const std::shared_ptr<UpdateStore>& store,
                                                 size_t expected_updates, RunFolder& folder);

  std::string_view backend() const { return backend_; }
  const std::string& backend_reason() const { return dispatcher_->why(); }

  // One of these two comes first.
  Commitment Begin(SealedModel initial_model, Progress progress);
  Commitment Resume(const Checkpoint& checkpoint);

  void Add(const std::string& client, double weight, SealedModel update);
  Commitment Finish(const Model& global, Progress progress);
  void Discard();

 private:
  struct Waiting {
    double weight;
    SealedModel update;
  };

  explicit Committer(RunFolder& folder) : folder_(folder) {}

  void Dispatch(const std::string& client, double weight, const SealedModel& update);
  Commitment Commit(SealedModel model, Progress progress);
  Status Restore(const Checkpoint& checkpoint);

  RunFolder& folder_;
  Backends backends_;
  std::optional<Dispatcher> dispatcher_;
  std::string_view backend_;
  bool folds_by_name_ = false;  // A sum's last bits depend on its order.
  std::map<std::string, Waiting> waiting_;
};

}  // namespace fedagg
