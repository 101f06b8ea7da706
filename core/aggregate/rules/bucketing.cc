#include <random>

#include "core/aggregate/rules/rules.h"
#include "core/base/buffer.h"
#include "core/math/indices.h"
#include "core/math/random.h"

namespace fedagg {
namespace {

// Attackers who could foresee the shuffle could spread themselves over the buckets.
uint64_t UnforeseeableSeed() {
  std::random_device device;
  return uint64_t{device()} << 32 | device();
}

std::vector<std::vector<size_t>> Deal(size_t updates, size_t bucket_size, Random random) {
  std::vector<size_t> order = Indices(updates);
  random.Shuffle(order);
  std::vector<std::vector<size_t>> buckets(CeilDiv(updates, bucket_size));
  for (size_t i = 0; i < updates; ++i) buckets[i / bucket_size].push_back(order[i]);
  return buckets;
}

}  // namespace

Result<PreAggregator> MakeBucketing(RuleContext& context) {
  const size_t size = FEDAGG_TRY(context.options.Count("bucket_size")).value_or(2);
  std::optional<uint64_t> seed = FEDAGG_TRY(context.options.Count("seed", 0, kNoLimit));
  context.bucketed = true;
  if (!seed) seed = context.seed;
  const auto apply = [=](Updates& updates, uint64_t round) -> Status {
    const Random random = Random(seed ? *seed : UnforeseeableSeed()).Fork("bucketing").Fork(round);
    updates.Merge(Deal(updates.count(), size, random));
    return {};
  };
  return PreAggregator{.description = fmt::format("bucketing with bucket_size={}", size),
                       .group_size = size,
                       .apply = apply};
}

}  // namespace fedagg
