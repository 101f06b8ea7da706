#pragma once

#include <map>
#include <memory>
#include <vector>

#include "core/secure/fixed_point.h"
#include "server/aggregation/round_aggregator.h"
#include "server/coordinator/messages.h"

namespace fedagg {

// Adds up the masked steps of each group as they arrive. At the end of the round it removes the
// masks, and gives each group's mean to the pipeline as one update. All calls come from one thread.
class SecureSums {
 public:
  // `frozen` may be null. `rounds` must outlive the result.
  static Result<std::unique_ptr<SecureSums>> Make(RoundAggregator& rounds,
                                                  const FrozenTensors* frozen);

  // What the fits of the coming round are told, and where their masked steps go.
  secure::FitTerms terms() const;
  UploadTarget target() const { return {uploads_, std::make_shared<FixedValues>()}; }

  void Add(size_t group, const Model& masked);

  // Ends the round, as RoundAggregator::Finish does. `sent` is the model that the clients got. The
  // result's `kept` and `scores` are by client. A group whose sum is unusable is left out, and
  // `left_out` then has the reason for each of its clients.
  RoundOutcome Finish(const std::vector<MaskedGroup>& groups, const Model& sent,
                      std::map<std::string, std::string>& left_out);

  void Discard();

 private:
  SecureSums(RoundAggregator& rounds, const std::vector<bool>& summed)
      : rounds_(rounds), layout_(rounds.global()->schema(), summed) {}

  Status AddToSum(size_t group, const Model& masked);
  Status Unmask(const MaskedGroup& group, std::string_view model_hash, Model& sum) const;
  double UnitOfMean(const MaskedGroup& group, size_t part) const;
  Status AddMean(const MaskedGroup& group, const Model& sum);
  RoundOutcome FinishWithNoise(const MaskedGroup& group, const Model& sum);

  RoundAggregator& rounds_;
  const secure::WordLayout layout_;  // Of the model without its frozen tensors.
  std::vector<bool> summed_of_whole_;
  std::shared_ptr<UpdateStore> uploads_;
  std::shared_ptr<UpdateStore> sum_store_;

  // These belong to the current round.
  std::map<size_t, std::shared_ptr<Model>> sums_;
  Status status_;
};

}  // namespace fedagg
