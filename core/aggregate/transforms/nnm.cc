// Nearest-neighbour mixing replaces each update with the mean of the n - f updates nearest to it.
// The update itself is one of them.

#include "core/aggregate/geometry.h"
#include "core/aggregate/transforms/built_in.h"

namespace fedagg {
namespace {

Status MixWithNearest(Updates& updates, size_t f) {
  const SymmetricMatrix distances = FEDAGG_TRY(MeasureDistances(updates));
  std::vector<Mix> means;
  for (size_t i = 0; i < updates.count(); ++i) {
    const std::vector<size_t> nearest = NearestFirst(distances, i);
    means.push_back(MeanOf(updates.vectors(), std::span(nearest).first(updates.count() - f)));
  }
  updates.Replace(std::move(means));
  return {};
}

}  // namespace

Result<UpdateTransform> MakeNnm(StageContext& context) {
  const size_t f = FEDAGG_TRY(context.RequireByzantine());
  return UpdateTransform{
      .description = context.Describe(),
      .min_updates = context.HonestMajority(),
      .max_updates = kMaxPairwiseUpdates,
      .apply = [=](Updates& updates, uint64_t) { return MixWithNearest(updates, f); }};
}

}  // namespace fedagg
