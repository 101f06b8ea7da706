// Transforms that limit the length of each update's step from the global model.

#include <algorithm>
#include <functional>

#include "core/aggregate/clipping.h"
#include "core/aggregate/transforms/built_in.h"

namespace fedagg {
namespace {

// `choose` takes the lengths of the steps, and returns the largest length to allow.
template <typename ChooseRadius>
UpdateTransform StepClipper(const std::string& description, size_t min_updates,
                            ChooseRadius choose) {
  return {.description = description,
          .min_updates = min_updates,
          .apply = [=](Updates& updates, uint64_t) -> Status {
            const std::vector lengths = FEDAGG_TRY(DistancesTo(updates, updates.reference()));
            updates.Replace(Clipped(updates, updates.reference(), lengths, choose(lengths)));
            return {};
          },
          .uses_reference = true};
}

}  // namespace

Result<UpdateTransform> MakeClip(StageContext& context) {
  const double radius = FEDAGG_TRY(context.options.Number("max_norm", kPositive)).value_or(2);
  UpdateTransform clip = StepClipper(fmt::format("clip with max_norm={}", radius), 1,
                                     [=](std::span<const double>) { return radius; });
  clip.is_per_update = true;
  return clip;
}

Result<UpdateTransform> MakeArc(StageContext& context) {
  const size_t f = FEDAGG_TRY(context.RequireByzantine());
  return StepClipper(context.Describe(), context.HonestMajority(),
                     [=](std::vector<double> lengths) {
                       const size_t n = lengths.size();
                       std::ranges::sort(lengths, std::greater());
                       return lengths[2 * f * (n - f) / n];
                     });
}

}  // namespace fedagg
