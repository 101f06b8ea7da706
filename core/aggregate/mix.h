#pragma once

#include <span>
#include <vector>

#include "core/backend/rows.h"
#include "core/base/result.h"

// Arithmetic on weighted sums of rows, none of which touches a row.
namespace fedagg {

// The sum of weights[i] * mixes[i]. Terms come in order of row, so equal sums compare equal.
Mix Blend(std::span<const Mix> mixes, std::span<const double> weights);

// from + share * (to - from).
Mix Towards(const Mix& from, const Mix& to, double share);

// The plain mean of some of the mixes.
Mix MeanOf(std::span<const Mix> mixes, std::span<const size_t> chosen);

// Why a mean cannot be taken.
inline Error NoWeight() { return Fail("every update to be averaged has a weight of zero"); }

// The weights of a mean, scaled to sum to under one so that no sum overflows. The factor is a power
// of two, which rounds nothing.
struct MeanWeights {
  // Fails if they are all zero.
  static Result<MeanWeights> Of(std::span<const double> weights);

  std::vector<double> each;
  double total = 0;
};

}  // namespace fedagg
