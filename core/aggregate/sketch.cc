#include "core/aggregate/sketch.h"

#include <oneapi/tbb/blocked_range.h>
#include <oneapi/tbb/parallel_reduce.h>

#include <algorithm>
#include <cmath>
#include <limits>

#include "core/aggregate/sketch_kernel.h"
#include "core/base/buffer.h"

namespace fedagg {
namespace {

// A stripe is a run of kMaxSize columns, which are added to the kMaxSize sums in order. Two stripes
// with the same offset add to the error, so there are several times more offsets than sums.
constexpr size_t kSignOffsets = 4 * Sketcher::kMaxSize;
constexpr size_t kSignsPerHalf = kSignOffsets + Sketcher::kMaxSize;
constexpr size_t kStripesPerTask = 64;

}  // namespace

Sketcher::Sketcher(size_t columns, Random random)
    : size_(std::min(columns, kMaxSize)),
      random_(random.Fork("stripes")),
      signs_(2 * kSignsPerHalf) {
  for (size_t i = 0; i < kSignsPerHalf; ++i) {
    signs_[i] = random.Below(2) == 0 ? 1 : -1;
    signs_[kSignsPerHalf + i] = -signs_[i];
  }
}

void Sketcher::Add(DType dtype, Bytes values, Bytes origin, size_t first, Sketch& sketch) const {
  using Stripes = tbb::blocked_range<size_t>;
  const size_t last = first + values.size() / SizeOf(dtype);
  if (first == last) return;
  const auto add = [&](const Stripes& stripes, Sketch sums) {
    for (size_t stripe = stripes.begin(); stripe < stripes.end(); ++stripe) {
      const size_t begin = std::max(first, stripe * kMaxSize);
      const size_t end = std::min(last, (stripe + 1) * kMaxSize);
      Random random = random_.Fork(stripe);
      const size_t offset = random.Below(kSignOffsets);
      const float* const half = &signs_[random.Below(2) * kSignsPerHalf];
      const size_t start = (begin - first) * SizeOf(dtype);
      cpu::AddSignedDifferences(dtype, &values[start], &origin[start],
                                half + offset + begin % kMaxSize,
                                {&sums[begin % kMaxSize], end - begin});
    }
    return sums;
  };
  // The order of the additions is fixed, so that equal vectors have equal sketches.
  sketch += tbb::parallel_deterministic_reduce(
      Stripes(first / kMaxSize, CeilDiv(last, kMaxSize), kStripesPerTask), Zero(), add,
      [](const Sketch& a, const Sketch& b) -> Sketch { return a + b; });
}

double Sketcher::SquaredDistance(const Sketch& a, const Sketch& b) {
  double sum = 0;
  for (size_t i = 0; i < a.size(); ++i) sum += (a[i] - b[i]) * (a[i] - b[i]);
  return std::isfinite(sum) ? sum : std::numeric_limits<double>::infinity();
}

}  // namespace fedagg
