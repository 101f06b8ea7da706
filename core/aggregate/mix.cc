#include "core/aggregate/mix.h"

#include <algorithm>
#include <array>
#include <bit>
#include <cmath>

namespace fedagg {

Mix Blend(std::span<const Mix> mixes, std::span<const double> weights) {
  FEDAGG_CHECK(mixes.size() == weights.size());
  std::vector<double> by_row;
  for (size_t i = 0; i < mixes.size(); ++i) {
    if (weights[i] == 0) continue;
    for (const auto [row, weight] : mixes[i]) {
      if (row >= by_row.size()) by_row.resize(row + 1);
      by_row[row] += weights[i] * weight;
    }
  }
  Mix blend;
  for (size_t row = 0; row < by_row.size(); ++row) {
    if (by_row[row] != 0) blend.push_back({row, by_row[row]});
  }
  return blend;
}

Mix Towards(const Mix& from, const Mix& to, double share) {
  return Blend(std::array{from, to}, std::array{1 - share, share});
}

std::vector<Mix> StepsFrom(const Mix& origin, std::span<const Mix> ends) {
  std::vector<Mix> steps;
  steps.reserve(ends.size());
  for (const Mix& end : ends)
    steps.push_back(Blend(std::array{end, origin}, std::array{1.0, -1.0}));
  return steps;
}

Mix MeanOf(std::span<const Mix> mixes, std::span<const size_t> chosen) {
  std::vector<double> weights(mixes.size());
  for (const size_t i : chosen) weights[i] = 1 / static_cast<double>(chosen.size());
  return Blend(mixes, weights);
}

Result<MeanWeights> MeanWeights::Of(std::span<const double> weights) {
  const double largest = weights.empty() ? 0 : std::ranges::max(weights);
  if (largest == 0) return NoWeight();
  const int shift = std::ilogb(largest) + 1 + static_cast<int>(std::bit_width(weights.size()));
  MeanWeights scaled;
  for (const double weight : weights) {
    scaled.total += scaled.each.emplace_back(std::ldexp(weight, -shift));
  }
  return scaled;
}

}  // namespace fedagg
