#include "core/aggregate/privacy/private_rule.h"

#include <algorithm>
#include <array>

#include "core/aggregate/clipping.h"

namespace fedagg {

Status ApplyPrivateRule(const Rule& rule, PrivacyStage& privacy, Backend& backend,
                        const Batch& batch, std::span<const std::byte* const> half_steps) {
  Batch trained = batch;
  trained.blocks = TrainedBlocks(batch.blocks);
  if (trained.blocks.empty()) return NothingToNoise();
  Updates updates(backend, trained, half_steps);
  const std::vector lengths = FEDAGG_TRY(DistancesTo(updates, updates.reference()));
  updates.Replace(Clipped(updates, updates.reference(), lengths, privacy.clip()));
  updates.PadTo(privacy.cohort());
  const auto is_unclipped = [&](double length) { return length <= privacy.clip(); };
  const auto step = [&](const UnroundedVisitor& visit) {
    return rule.bounded->visit_step(updates, privacy.cohort(), visit);
  };
  return privacy.Release(
      backend, batch.blocks,
      {step, batch.count(), static_cast<size_t>(std::ranges::count_if(lengths, is_unclipped))});
}

}  // namespace fedagg
