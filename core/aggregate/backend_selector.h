#pragma once

#include <functional>
#include <optional>
#include <string>

#include "core/aggregate/backend_benchmark.h"
#include "core/backend/loader.h"

namespace fedagg {

// What BackendSelector has done about a round that failed.
enum class Failover {
  kNotNeeded,    // The GPU did not cause the failure.
  kImpossible,   // The GPU failed, and there is no CPU back end.
  kUpdatesLost,  // The GPU lost the sum of the updates. The CPU will run the next attempt.
  kMovedToCpu,   // The aggregator is now on the CPU. Add the round's updates to it again.
};

// Decides on which back end an Aggregator runs, and moves it there. Updates do not pass through
// this class.
//
// If there are two back ends, each round runs on the one that was measured to be faster, and on the
// CPU if the GPU fails. Each choice is logged with its reason. While the CPU is the choice, the GPU
// stays closed, so that other programs can use it. All calls come from one thread.
class BackendSelector {
 public:
  using Estimator = std::function<decltype(MeasureCosts)>;

  // The back end on which to make the aggregator.
  static Backend& InitialBackend(const Backends& backends) {
    return backends.cpu != nullptr ? *backends.cpu : *backends.gpu;
  }

  // `aggregator` and `backends` must outlive this object. It chooses for rounds of
  // `expected_updates`. Unless the pipeline streams, it chooses again when the rounds have grown to
  // twice that size or shrunk to half.
  BackendSelector(Aggregator& aggregator, const Backends& backends, size_t expected_updates,
                  Estimator estimate);

  std::string_view preferred() const { return preferred_->name(); }  // For the next round.
  std::string_view current() const { return current_->name(); }

  // Why the last round ran where it did. Before the first round, why that round will.
  const std::string& reason() const { return current_reason_; }

  // Whether OnFailure may return kMovedToCpu, for which the caller must keep the round's updates.
  bool MayRepeatRound() const { return HasChoice() && !streams_; }

  // Call this before the first update of a round is added.
  void BeginRound();

  // Call this if Aggregator::Finish has failed with `error`.
  Failover OnFailure(const Error& error);

  // Call this when a round is over. `updates` is their number if the round succeeded.
  void EndRound(std::optional<size_t> updates);

 private:
  bool HasChoice() const { return cpu_ != nullptr && gpu_ != nullptr; }
  void Choose(size_t updates);
  Status MoveTo(Backend& backend);
  void FallBackToCpu(DeviceError device_error, const Error& error);
  void GiveUpGpu(const Error& error);
  void CloseUnusedGpu();
  DeviceError TakeDeviceError();

  Aggregator& aggregator_;
  bool streams_;
  bool shares_gpu_;
  Estimator estimate_;

  Backend* cpu_;
  Backend* gpu_;  // Null after the GPU has failed permanently.
  Backend* preferred_;
  Backend* current_;
  Accelerator* open_gpu_ = nullptr;  // Set while a GPU that this class may close is open.
  std::string preferred_reason_;
  std::string current_reason_;
  size_t chosen_for_ = 0;    // The number of updates for which the last choice was made.
  size_t last_updates_ = 0;  // The number of updates in the last successful round.
};

}  // namespace fedagg
