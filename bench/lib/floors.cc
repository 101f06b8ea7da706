#include "bench/lib/floors.h"

#include <oneapi/tbb/blocked_range.h>
#include <oneapi/tbb/parallel_reduce.h>

#include <algorithm>
#include <array>
#include <functional>

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "bench/lib/floors.cc"
#include <hwy/foreach_target.h>  // Must precede highway.h.

#include <hwy/highway.h>

HWY_BEFORE_NAMESPACE();
namespace fedagg::bench::HWY_NAMESPACE {
namespace {

namespace hn = hwy::HWY_NAMESPACE;

// The bits are ORed and not added. The rows may have any dtype, and adding denormals is slow.
float ReadBytes(const Rows& rows, size_t streams, size_t begin, size_t end) {
  constexpr size_t kLoads = 8;
  const hn::ScalableTag<float> d;
  const size_t vector = hn::Lanes(d) * sizeof(float);
  std::array<hn::Vec<decltype(d)>, kLoads> bits;
  bits.fill(hn::Zero(d));
  for (size_t row = 0; row < rows.count(); row += streams) {
    std::array<const std::byte*, kLoads> from;
    for (size_t k = 0; k < kLoads; ++k) {
      from[k] = rows.data[std::min(row + k % streams, rows.count() - 1)] + k / streams * vector;
    }
    for (size_t offset = begin; offset < end; offset += kLoads / streams * vector) {
      for (size_t k = 0; k < kLoads; ++k) {
        bits[k] = hn::Or(bits[k], hn::LoadU(d, reinterpret_cast<const float*>(from[k] + offset)));
      }
    }
  }
  for (size_t k = 1; k < kLoads; ++k) bits[0] = hn::Or(bits[0], bits[k]);
  return hn::GetLane(hn::SumOfLanes(d, bits[0]));
}

// Twelve independent chains are enough to keep the arithmetic units of any processor busy.
float MultiplyAddHere(size_t count, float factor) {
  const hn::ScalableTag<float> d;
  const auto scale = hn::Set(d, factor);
  std::array<hn::Vec<decltype(d)>, 12> chains;
  for (size_t k = 0; k < chains.size(); ++k) chains[k] = hn::Set(d, static_cast<float>(k));
  for (size_t done = 0; done < count; done += chains.size() * hn::Lanes(d)) {
    HWY_UNROLL(12)
    for (auto& chain : chains) chain = hn::MulAdd(chain, scale, scale);
  }
  for (size_t k = 1; k < chains.size(); ++k) chains[0] = hn::Add(chains[0], chains[k]);
  return hn::GetLane(hn::SumOfLanes(d, chains[0]));
}

}  // namespace
}  // namespace fedagg::bench::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace fedagg::bench {

HWY_EXPORT(ReadBytes);
HWY_EXPORT(MultiplyAddHere);

using Range = tbb::blocked_range<size_t>;

float ReadOnce(const Rows& rows, size_t streams) {
  // The bytes in eight of the widest vectors. Any remainder is not read.
  constexpr size_t kUnit = 512;
  const Range all(0, rows.columns * SizeOf(rows.dtype) / kUnit, 64);
  const auto read = [&](const Range& units, float sum) {
    return sum + HWY_DYNAMIC_DISPATCH(ReadBytes)(rows, streams, units.begin() * kUnit,
                                                 units.end() * kUnit);
  };
  return tbb::parallel_reduce(all, 0.0F, read, std::plus<>());
}

float MultiplyAdd(double count) {
  const auto run = [](const Range& part, float sum) {
    return sum + HWY_DYNAMIC_DISPATCH(MultiplyAddHere)(part.size(), 0.5F);
  };
  return tbb::parallel_reduce(Range(0, static_cast<size_t>(count), 1 << 20), 0.0F, run,
                              std::plus<>());
}

}  // namespace fedagg::bench
#endif
