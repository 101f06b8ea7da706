#include "core/aggregate/apply_rule.h"

#include <algorithm>
#include <utility>

#include "core/aggregate/privacy/private_rule.h"
#include "core/aggregate/statistics.h"

namespace fedagg {
namespace {

Result<std::vector<double>> SquaredDistancesToOutput(Backend& backend, Batch batch) {
  for (Block& block : batch.blocks) block.reference = block.out;
  const Updates updates(backend, batch);
  return updates.SquaredDistancesTo(updates.reference());
}

}  // namespace

Status ApplyTransforms(const Pipeline& pipeline, const RoundContext& round, Updates& updates) {
  for (const UpdateTransform& transform : pipeline.transforms) {
    FEDAGG_TRY(transform.apply(updates, round.number));
  }
  return {};
}

Result<RuleScores> ApplyRule(const Pipeline& pipeline, Backend& backend, const RoundContext& round,
                             const Batch& batch) {
  if (round.privacy != nullptr) {
    FEDAGG_TRY(ApplyPrivateRule(pipeline.rule, *round.privacy, backend, batch, round.half_steps));
    return RuleScores{};
  }
  Batch trained = batch;
  trained.blocks = TrainedBlocks(batch.blocks);
  for (double& weight : trained.weights) weight = pipeline.Capped(weight);
  FEDAGG_TRY(
      AggregateStatistics(backend, batch.blocks, pipeline.StatisticForBuffers(), trained.weights));
  if (trained.blocks.empty()) return RuleScores{};

  Updates updates(backend, trained, round.half_steps);
  FEDAGG_TRY(ApplyTransforms(pipeline, round, updates));
  RuleScores ranking = FEDAGG_TRY(pipeline.rule.apply(updates));

  // The rule saw the transformed updates, but the caller asks about the clients' own updates.
  ranking.kept = updates.ClientsIn(ranking.kept);
  if (!pipeline.transforms.empty()) ranking.scores.clear();
  if (trained.explain && ranking.scores.empty()) {
    ranking.scores = FEDAGG_TRY(SquaredDistancesToOutput(backend, trained));
    std::ranges::sort(ranking.kept, {}, [&](size_t i) { return std::pair(ranking.scores[i], i); });
  }
  return ranking;
}

}  // namespace fedagg
