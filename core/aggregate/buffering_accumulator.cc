#include <utility>

#include "core/aggregate/accumulator.h"

namespace fedagg {
namespace {

class BufferingAccumulator final : public Accumulator {
 public:
  BufferingAccumulator(const Pipeline& pipeline, Backend& backend,
                       std::span<const ModelRange> ranges)
      : pipeline_(pipeline), backend_(backend), ranges_(ranges) {}

  // The update goes to the device now, while the other updates are still being uploaded.
  Status Add(const std::string& client, double weight, SealedModel update,
             const SealedModel& /*global*/, const RoundContext& /*round*/) override {
    MirroredModel mirrored = FEDAGG_TRY(MirroredModel::Make(backend_, ranges_, std::move(update)));
    FEDAGG_TRY(mirrored.Upload());
    const bool is_new = held_.try_emplace(client, Held{weight, std::move(mirrored)}).second;
    FEDAGG_CHECK(is_new);
    return {};
  }

  Result<ClientScores> Write(std::span<const Block> blocks, const RoundContext& round) override {
    Batch batch{.blocks = {blocks.begin(), blocks.end()}, .explain = true};
    std::vector<std::vector<const std::byte*>> rows(blocks.size());
    for (const auto& [client, held] : held_) {
      batch.names.push_back(client);
      batch.weights.push_back(held.weight);
      for (size_t i = 0; i < rows.size(); ++i) {
        rows[i].push_back((*held.update).data(ranges_[i].segment));
      }
    }
    for (size_t i = 0; i < rows.size(); ++i) batch.blocks[i].rows.data = rows[i];

    FEDAGG_TRY(pipeline_.CheckCount(batch.count()));
    const RuleScores ranking = FEDAGG_TRY(ApplyRule(pipeline_, backend_, round, batch));
    ClientScores named;
    for (const size_t i : ranking.kept) named.kept.push_back(batch.names[i]);
    for (size_t i = 0; i < ranking.scores.size(); ++i) {
      named.scores[batch.names[i]] = ranking.scores[i];
    }
    return named;
  }

  void Reset() override { held_.clear(); }

 private:
  struct Held {
    double weight;
    MirroredModel update;
  };

  const Pipeline& pipeline_;
  Backend& backend_;
  std::span<const ModelRange> ranges_;
  std::map<std::string, Held> held_;  // Sorted by client name, which is the order that breaks ties.
};

}  // namespace

std::unique_ptr<Accumulator> MakeBufferingAccumulator(const Pipeline& pipeline, Backend& backend,
                                                      std::span<const ModelRange> ranges) {
  return std::make_unique<BufferingAccumulator>(pipeline, backend, ranges);
}

}  // namespace fedagg
