#pragma once

#include <span>
#include <vector>

#include "core/backend/rows.h"
#include "core/base/result.h"

// Arithmetic on weighted sums of rows. These functions work only on the weights, and read no row.
namespace fedagg {

// Returns the sum of weights[i] * mixes[i]. Its terms are sorted by row, so equal sums compare
// equal.
Mix Blend(std::span<const Mix> mixes, std::span<const double> weights);

// Returns from + share * (to - from).
Mix Towards(const Mix& from, const Mix& to, double share);

// Returns end - origin for each end.
std::vector<Mix> StepsFrom(const Mix& origin, std::span<const Mix> ends);

// Returns the unweighted mean of the chosen mixes.
Mix MeanOf(std::span<const Mix> mixes, std::span<const size_t> chosen);

// The error for a mean whose weights are all zero.
inline Error NoWeight() { return Fail("every update to be averaged has a weight of zero"); }

// The weights of a mean, scaled so that their total is below one and no sum can overflow. The
// factor is a power of two, so scaling causes no rounding.
struct MeanWeights {
  // Fails if all weights are zero.
  static Result<MeanWeights> Of(std::span<const double> weights);

  std::vector<double> each;
  double total = 0;
};

}  // namespace fedagg
