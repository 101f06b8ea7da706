#include "bench/read_floor.h"

#include <oneapi/tbb/blocked_range.h>
#include <oneapi/tbb/parallel_reduce.h>

#include <array>
#include <functional>

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "bench/read_floor.cc"
#include <hwy/foreach_target.h>  // Must precede highway.h.

#include <hwy/highway.h>

HWY_BEFORE_NAMESPACE();
namespace fedagg::bench::HWY_NAMESPACE {
namespace {

namespace hn = hwy::HWY_NAMESPACE;

constexpr size_t kSums = 8;

float SumColumns(const Rows& rows, size_t streams, size_t begin, size_t end) {
  const hn::ScalableTag<float> d;
  const size_t step = kSums / streams * hn::Lanes(d);
  std::array<hn::Vec<decltype(d)>, kSums> sums;
  sums.fill(hn::Zero(d));
  for (size_t row = 0; row < rows.count(); row += streams) {
    std::array<const float*, kSums> from;
    for (size_t k = 0; k < kSums; ++k) {
      from[k] =
          reinterpret_cast<const float*>(rows.data[row + k % streams]) + k / streams * hn::Lanes(d);
    }
    for (size_t column = begin; column < end; column += step) {
      for (size_t k = 0; k < kSums; ++k) sums[k] = hn::Add(sums[k], hn::LoadU(d, from[k] + column));
    }
  }
  for (size_t k = 1; k < kSums; ++k) sums[0] = hn::Add(sums[0], sums[k]);
  return hn::GetLane(hn::SumOfLanes(d, sums[0]));
}

}  // namespace
}  // namespace fedagg::bench::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace fedagg::bench {

HWY_EXPORT(SumColumns);

float ReadOnce(const Rows& rows, size_t streams) {
  constexpr size_t kUnit = 128;  // Eight of the widest vectors.
  FEDAGG_CHECK(rows.columns % kUnit == 0 && rows.count() % streams == 0);
  return tbb::parallel_reduce(
      tbb::blocked_range<size_t>(0, rows.columns / kUnit, 512), 0.0F,
      [&](const auto& units, float sum) {
        return sum + HWY_DYNAMIC_DISPATCH(SumColumns)(rows, streams, units.begin() * kUnit,
                                                      units.end() * kUnit);
      },
      std::plus<>());
}

}  // namespace fedagg::bench
#endif
