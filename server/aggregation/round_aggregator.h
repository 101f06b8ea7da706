#pragma once

#include <filesystem>
#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "core/aggregate/backend_selector.h"
#include "core/update/upload_sink.h"
#include "server/config/memory_budget.h"

namespace fedagg {

struct AggregationSetup {
  Pipeline method;
  Backends backends;
  BackendSelector::Estimator estimate = MeasureCosts;
  std::optional<MemoryBudget> budget;
  bool deterministic = false;

  // The runtime fills in these.
  std::filesystem::path spill_folder;
  std::function<void(const Error&)> on_no_room;
  size_t expected_updates = 0;
};

// Takes each round's updates and makes the next model, for models of one layout. It owns the memory
// for those, and the method's state. All calls come from one thread.
class RoundAggregator {
 public:
  // `model` is the one that the first round starts from, and `buffers` has a flag per tensor.
  // `method` is used in place of the setup's. `setup` must outlive the result.
  static Result<std::unique_ptr<RoundAggregator>> Make(const AggregationSetup& setup,
                                                       Pipeline method, const Model& model,
                                                       std::vector<bool> buffers);

  BackendSelector& dispatcher() { return *dispatcher_; }
  const std::vector<bool>& buffers() const { return buffers_; }

  // For the updates of the next round.
  UploadTarget target() const { return {store_, fixed_}; }

  void Add(const std::string& client, double weight, Update update);
  RoundOutcome Finish(const Model& global);
  void Discard();

 private:
  struct Waiting {
    double weight;
    SealedModel update;
  };

  RoundAggregator() = default;

  void Dispatch(const std::string& client, double weight, const SealedModel& update);
  RoundOutcome FinishAroundInfinities(const Model& global);

  Pipeline method_;
  std::vector<bool> buffers_;
  std::shared_ptr<UpdateStore> store_;
  std::shared_ptr<const FixedValues> fixed_;
  Backends paged_;
  std::optional<BackendSelector> dispatcher_;
  bool folds_by_name_ = false;  // A sum's last bits depend on its order.

  std::map<std::string, Waiting> waiting_;
  std::map<std::string, FixedValues::Weighted> at_infinities_;
};

}  // namespace fedagg
