#include "core/aggregate/sketch.h"

#include <oneapi/tbb/blocked_range.h>
#include <oneapi/tbb/parallel_reduce.h>

#include <algorithm>
#include <array>
#include <cmath>
#include <cstring>
#include <limits>

#include "core/base/buffer.h"
#include "core/update/convert_kernel.h"

namespace fedagg {
namespace {

// A stripe is a run of kMaxSize columns, which are added to the kMaxSize sums in order. Two stripes
// with the same offset add to the error, so there are several times more offsets than sums.
constexpr size_t kSignOffsets = 4 * Sketcher::kMaxSize;
constexpr size_t kStripesPerTask = 64;

// Adds factor * signs[i] * values[i] to sums[i]. The values need not be aligned.
template <typename Real>
void AddRealsWithSigns(Bytes values, const float* signs, float factor, double* sums) {
  const size_t count = values.size() / sizeof(Real);
  for (size_t i = 0; i < count; ++i) {
    Real value;
    std::memcpy(&value, &values[i * sizeof(Real)], sizeof(Real));
    sums[i] += factor * signs[i] * value;
  }
}

// The same for at most kMaxSize values of any float dtype.
void AddWithSigns(DType dtype, Bytes values, const float* signs, float factor, double* sums) {
  if (dtype == DType::kF64) return AddRealsWithSigns<double>(values, signs, factor, sums);
  if (dtype == DType::kF32) return AddRealsWithSigns<float>(values, signs, factor, sums);
  std::array<std::byte, Sketcher::kMaxSize * sizeof(float)> widened;
  const size_t count = values.size() / SizeOf(dtype);
  cpu::Convert(dtype, values.data(), count, DType::kF32, widened.data());
  AddRealsWithSigns<float>(Bytes(widened).first(count * sizeof(float)), signs, factor, sums);
}

}  // namespace

Sketcher::Sketcher(size_t columns, Random random)
    : size_(std::min(columns, kMaxSize)),
      random_(random.Fork("stripes")),
      signs_(kSignOffsets + kMaxSize) {
  for (float& sign : signs_) sign = random.Below(2) == 0 ? 1 : -1;
}

void Sketcher::Add(DType dtype, Bytes values, size_t first, Sketch& sketch) const {
  using Stripes = tbb::blocked_range<size_t>;
  const size_t last = first + values.size() / SizeOf(dtype);
  if (first == last) return;
  const auto add = [&](const Stripes& stripes, Sketch sums) {
    for (size_t stripe = stripes.begin(); stripe < stripes.end(); ++stripe) {
      const size_t begin = std::max(first, stripe * kMaxSize);
      const size_t end = std::min(last, (stripe + 1) * kMaxSize);
      Random random = random_.Fork(stripe);
      const size_t offset = random.Below(kSignOffsets);
      const float factor = random.Below(2) == 0 ? 1 : -1;
      AddWithSigns(dtype,
                   values.subspan((begin - first) * SizeOf(dtype), (end - begin) * SizeOf(dtype)),
                   &signs_[offset + begin % kMaxSize], factor, &sums[begin % kMaxSize]);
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
