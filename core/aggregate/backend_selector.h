#pragma once

#include <functional>
#include <memory>
#include <string>
#include <vector>

#include "core/aggregate/backend_benchmark.h"
#include "core/backend/loader.h"

namespace fedagg {

// What the caller is to do about a round that failed.
enum class RecoveryAction {
  kNone,      // The updates were at fault.
  kAskAgain,  // The GPU or the optimiser's state was, and that cause has been removed.
  kStop,      // The GPU was, and there is nothing else to use.
};

struct RoundOutcome {
  Result<RoundResult> aggregate;
  std::string_view backend;
  RecoveryAction recourse = RecoveryAction::kNone;
};

// An Aggregator that, given both back ends, runs each round on the one that costs less, and on the
// CPU when the GPU fails. It logs each choice and why. While the CPU is its choice, it keeps the
// GPU closed, so that other programs can have the card. All calls come from one thread.
class BackendSelector {
 public:
  using Estimator = std::function<decltype(MeasureCosts)>;

  // `backends` must outlive it. It chooses for `expected_updates` a round, and again whenever the
  // rounds have had twice or half as many. Fails as Aggregator::Make does.
  static Result<BackendSelector> Make(const Pipeline& method, const Backends& backends,
                                      std::shared_ptr<UpdateStore> store, size_t expected_updates,
                                      Estimator estimate = MeasureCosts,
                                      std::vector<bool> buffers = {});

  // Where the next round is meant to be.
  std::string_view backend() const { return preferred_->name(); }
  // Why the last round was where it was; before the first, why that will be.
  const std::string& why() const { return current_why_; }

  void Add(const std::string& client, double weight, SealedModel update);
  RoundOutcome Finish(const Model& global);
  void Discard();

  std::vector<StateTensor> Carried() { return aggregator_->Carried(); }
  Status Resume(uint64_t rounds) { return aggregator_->Resume(rounds); }

 private:
  struct Held {
    std::string client;
    double weight;
    SealedModel update;
  };

  BackendSelector() = default;

  bool HasChoice() const { return cpu_ != nullptr && gpu_ != nullptr; }
  void Choose(size_t updates);
  void BeginRound();
  void CloseUnusedGpu();
  void FallBack(DeviceError trouble, const Error& error);
  Status MoveTo(Backend& backend);
  DeviceError TakeTrouble();
  void GiveUpGpu(const Error& error);
  RoundOutcome Recover(DeviceError trouble, const Error& error, const Model& global);
  void EndRound();

  Pipeline method_;
  std::shared_ptr<UpdateStore> store_;
  Estimator estimate_;
  std::unique_ptr<Aggregator> aggregator_;

  Backend* cpu_ = nullptr;
  Backend* gpu_ = nullptr;  // Null once it is given up.
  Accelerator* open_gpu_ = nullptr;
  Backend* preferred_ = nullptr;
  Backend* current_ = nullptr;
  std::string preferred_why_;
  std::string current_why_;
  size_t chosen_for_ = 0;
  size_t last_updates_ = 0;

  size_t updates_ = 0;      // In this round.
  std::vector<Held> held_;  // Of those, what the CPU would need to take over.
};

}  // namespace fedagg
