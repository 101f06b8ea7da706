// Pairwise squared distances.
//
// kernels.cc includes this once per instruction set, so it has no include guard.

#include <algorithm>
#include <array>
#include <cmath>

#include "core/backend/cpu/lanes-inl.h"

HWY_BEFORE_NAMESPACE();
namespace fedagg::cpu::HWY_NAMESPACE {

// The pairs that one pass over a tile measures, as positions in a short list of rows. Eight sums
// hide the latency of two FMA units, and leave room for their inputs in 16 registers.
struct Pair {
  size_t i;
  size_t j;
};
constexpr size_t kBandRows = 4;
constexpr auto kWithinBand = std::to_array<Pair>({{1, 0}, {2, 0}, {2, 1}, {3, 0}, {3, 1}, {3, 2}});
constexpr auto kBandToTwo =
    std::to_array<Pair>({{0, 4}, {0, 5}, {1, 4}, {1, 5}, {2, 4}, {2, 5}, {3, 4}, {3, 5}});

// Differences are taken directly: a Gram product would cancel when rows are nearly equal. Not
// inlined, so that the loop has every register to itself. Prefetches half a row from `ahead`.
template <const auto& kPairs, typename T, size_t kRows>
HWY_NOINLINE auto SumSquares(const std::array<const Real<T>*, kRows>& rows, size_t columns,
                             uintptr_t ahead) {
  const hn::ScalableTag<Real<T>> d;
  using V = hn::Vec<decltype(d)>;
  std::array<V, kPairs.size()> sums;
  sums.fill(hn::Zero(d));
  HWY_UNROLL(2)
  for (size_t column = 0; column < columns; column += kLanes<Real<T>>) {
    Prefetch(ahead + column * (sizeof(T) / 2));
    std::array<V, kRows> values;
    for (size_t k = 0; k < kRows; ++k) values[k] = hn::LoadU(d, rows[k] + column);
    HWY_UNROLL(8)
    for (size_t k = 0; k < kPairs.size(); ++k) {
      const V difference = hn::Sub(values[kPairs[k].i], values[kPairs[k].j]);
      sums[k] = hn::MulAdd(difference, difference, sums[k]);
    }
  }
  std::array<Real<T>, kPairs.size()> totals;
  HWY_UNROLL(8)
  for (size_t k = 0; k < kPairs.size(); ++k) totals[k] = hn::GetLane(hn::SumOfLanes(d, sums[k]));
  return totals;
}

// For a pair so far apart that its squares overflow float.
template <typename R>
HWY_NOINLINE double SumSquaresAsDouble(const R* a, const R* b, size_t columns) {
  const Doubles d;
  auto sum = hn::Zero(d);
  for (size_t column = 0; column < columns; column += kLanes<double>) {
    const auto difference = hn::Sub(Widen(d, a + column), Widen(d, b + column));
    sum = hn::MulAdd(difference, difference, sum);
  }
  return hn::GetLane(hn::SumOfLanes(d, sum));
}

// Successive passes prefetch the next tile between them, so that memory and arithmetic overlap.
template <const auto& kPairs, typename T, size_t kRows>
void MeasurePairs(const Tile<T>& tile, std::array<size_t, kRows> rows, size_t pass,
                  DistanceMatrix& sums) {
  std::array<const Real<T>*, kRows> from;
  for (size_t k = 0; k < kRows; ++k) from[k] = tile.rows()[rows[k]];
  const uintptr_t ahead = tile.Upcoming(pass / 2) + pass % 2 * tile.width() * sizeof(T) / 2;
  const auto squares = SumSquares<kPairs, T>(from, tile.columns(), ahead);
  HWY_UNROLL(8)
  for (size_t k = 0; k < kPairs.size(); ++k) {
    const auto [i, j] = kPairs[k];
    if (rows[i] >= sums.size()) continue;
    sums.Add(rows[i], rows[j],
             HWY_LIKELY(std::isfinite(squares[k]))
                 ? squares[k]
                 : SumSquaresAsDouble(from[i], from[j], tile.columns()));
  }
}

// A tile is summed as Real, in at most 128 steps per lane, and tiles are summed as double.
template <typename T>
void DistancesAs(const Rows& rows, DistanceMatrix& sums) {
  constexpr size_t kTileBytes = 128 << 10;  // This tile and the next fit in L2.
  constexpr size_t kVectorBytes = kLanes<Real<T>> * sizeof(Real<T>);
  const size_t height = RoundUp(rows.count(), kBandRows);
  const size_t steps = std::clamp<size_t>(kTileBytes / (height * kVectorBytes), 32, 128);
  for (Tile<T> tile(rows, height, steps * kLanes<Real<T>>); tile.Advance();) {
    size_t pass = 0;
    for (size_t top = 0; top < height; top += kBandRows) {
      MeasurePairs<kWithinBand>(tile, std::array{top, top + 1, top + 2, top + 3}, pass++, sums);
      for (size_t other = 0; other < top; other += 2) {
        MeasurePairs<kBandToTwo>(tile, std::array{top, top + 1, top + 2, top + 3, other, other + 1},
                                 pass++, sums);
      }
    }
  }
}

}  // namespace fedagg::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();
