// Bucketing shuffles the updates, and replaces each group of them with its mean.

#include "core/aggregate/seed.h"
#include "core/aggregate/transforms/built_in.h"
#include "core/base/buffer.h"
#include "core/math/indices.h"
#include "core/math/random.h"

namespace fedagg {
namespace {

std::vector<std::vector<size_t>> MakeBuckets(size_t updates, size_t bucket_size, Random random) {
  std::vector<size_t> order = Indices(updates);
  random.Shuffle(order);
  std::vector<std::vector<size_t>> buckets(CeilDiv(updates, bucket_size));
  for (size_t i = 0; i < updates; ++i) buckets[i / bucket_size].push_back(order[i]);
  return buckets;
}

}  // namespace

Result<UpdateTransform> MakeBucketing(StageContext& context) {
  const size_t size = FEDAGG_TRY(context.options.Count("bucket_size")).value_or(2);
  std::optional<uint64_t> seed = FEDAGG_TRY(context.options.Count("seed", 0, kNoLimit));
  context.bucketed = true;
  if (!seed) seed = context.seed;
  const auto apply = [=](Updates& updates, uint64_t round) -> Status {
    // Attackers who could predict the shuffle could spread themselves over the buckets.
    const Random random = SeededOrUnpredictable(seed).Fork("bucketing").Fork(round);
    updates.Merge(MakeBuckets(updates.count(), size, random));
    return {};
  };
  return UpdateTransform{.description = fmt::format("bucketing with bucket_size={}", size),
                         .group_size = size,
                         .apply = apply};
}

}  // namespace fedagg
