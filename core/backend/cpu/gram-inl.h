// Inner products of rows about a centre. A tile is summed as R, in at most kGramSteps per lane, and
// tiles are summed as double.
//
// kernels.cc includes this once per instruction set, so it has no include guard.

#include <algorithm>
#include <array>
#include <cmath>

#include "core/backend/cpu/tile-inl.h"

HWY_BEFORE_NAMESPACE();
namespace fedagg::cpu::HWY_NAMESPACE {

constexpr bool kHas32Registers = HWY_ARCH_X86 ? HWY_TARGET <= HWY_AVX3 : HWY_ARCH_ARM_A64;

// Three rows times a band make as many sums as the registers hold, beside the inputs.
constexpr size_t kBandRows = kHas32Registers ? 8 : 4;
// Vectors in each row of a tile, such that a band and three more rows fit the first-level cache.
constexpr size_t kGramSteps = kLanes<float> > 8 ? 40 : 96;

template <typename T>
using Four = std::array<T, 4>;

// The sum of each vector's lanes. Transposing on the way takes a third of the operations.
template <typename R>
HWY_INLINE Four<R> Totals(const Four<Vector<R>>& sums) {
  const hn::ScalableTag<R> d;
  Four<R> totals{};
  if constexpr (sizeof(R) == 4 && kLanes<R> >= 4) {
    const hn::Repartition<double, decltype(d)> pairs;
    const auto fold = [](auto tag, auto a, auto b) HWY_ATTR {
      const auto [x, y] = std::pair(hn::BitCast(tag, a), hn::BitCast(tag, b));
      return hn::Add(hn::BitCast(decltype(d)(), InterleaveLower(tag, x, y)),
                     hn::BitCast(decltype(d)(), InterleaveUpper(tag, x, y)));
    };
    HWY_ALIGN std::array<R, kLanes<R>> blocks;
    hn::Store(fold(pairs, fold(d, sums[0], sums[1]), fold(d, sums[2], sums[3])), d, blocks.data());
    const hn::CappedTag<R, 4> four;
    auto total = hn::Load(four, blocks.data());
    HWY_UNROLL(4)
    for (size_t k = 4; k < blocks.size(); k += 4) {
      total = hn::Add(total, hn::Load(four, &blocks[k]));
    }
    hn::StoreU(total, four, totals.data());
  } else {
    for (size_t k = 0; k < 4; ++k) totals[k] = hn::GetLane(hn::SumOfLanes(d, sums[k]));
  }
  return totals;
}

// For rows so far from the centre that their product overflows float.
template <typename R>
HWY_NOINLINE double ProductAsDouble(const Tile<R>& tile, size_t i, size_t j) {
  const Doubles d;
  const auto rows = tile.rows();
  auto sum = hn::Zero(d);
  for (size_t column = 0; column < tile.columns(); column += kLanes<double>) {
    const auto centre = Widen(d, rows.back() + column);
    sum = hn::MulAdd(hn::Sub(Widen(d, rows[i] + column), centre),
                     hn::Sub(Widen(d, rows[j] + column), centre), sum);
  }
  return hn::GetLane(hn::SumOfLanes(d, sum));
}

template <typename R>
HWY_INLINE double Checked(R product, const Tile<R>& tile, size_t i, size_t j) {
  return HWY_LIKELY(std::isfinite(product)) ? product : ProductAsDouble(tile, i, j);
}

// GCC would load a vector again for each product that it enters, and loads are what is scarce.
template <typename V>
HWY_INLINE V InRegister(V vector) {
#if HWY_ARCH_X86 && HWY_TARGET <= HWY_AVX2
  asm("" : "+v"(vector.raw));
#endif
  return vector;
}

// Has the passes over one tile take turns to fetch the next, so that memory and arithmetic overlap.
// A pass takes a step for each vector of columns.
template <typename R>
class ReadAhead {
 public:
  struct Pass {
    HWY_INLINE void Step() { PrefetchToL2(std::exchange(address, address + stride)); }

    uintptr_t address;
    size_t stride;
  };

  explicit ReadAhead(const Rows& source)
      : rows_(source.count()), vector_bytes_(kLanes<R> * SizeOf(source.dtype)) {}

  // For a new tile, which will take as many passes as the last did.
  void Restart() {
    passes_per_row_ = std::max<size_t>((row_ * passes_per_row_ + part_) / rows_, 1);
    stride_ = CeilDiv(vector_bytes_, passes_per_row_);
    row_ = part_ = 0;
  }

  HWY_INLINE Pass NextPass(const Tile<R>& tile) {
    const Pass pass{tile.NextTileAddress(row_) + part_ * kGramSteps * stride_, stride_};
    if (++part_ == passes_per_row_) {
      part_ = 0;
      ++row_;
    }
    return pass;
  }

 private:
  size_t rows_;
  size_t vector_bytes_;
  size_t passes_per_row_ = 1;
  size_t stride_ = 0;
  size_t row_ = 0;
  size_t part_ = 0;
};

// Four rows from `first`. Past the last row comes the centre, which adds nothing.
template <typename R>
HWY_INLINE Four<const R*> FourRows(const Tile<R>& tile, size_t first) {
  const auto rows = tile.rows();
  Four<const R*> four;
  for (size_t k = 0; k < 4; ++k) four[k] = rows[std::min(first + k, rows.size() - 1)];
  return four;
}

// Takes a tile a band of rows at a time, from the last. A band is centred once, stays in the
// first-level cache, and is multiplied with each row from its own first on.
template <typename R>
class GramKernel {
 public:
  GramKernel(const MixedRows& rows, SymmetricMatrix& sums)
      : tile_(rows, kWidth),
        read_ahead_(rows.source),
        centred_(AllocateScratch<R>(RoundUp(sums.size(), kBandRows) * kPitch)),
        sums_(sums) {}

  void Run() {
    const size_t n = sums_.size();
    while (tile_.Advance()) {
      read_ahead_.Restart();
      for (size_t end = RoundUp(n, kBandRows); end > 0; end -= kBandRows) {
        const size_t band = end - kBandRows;
        for (size_t row = band; row < std::min(end, n); row += 4) Centre(row);
        size_t row = band;
        if (kBandRows == 8) Multiply<4, 1>(std::exchange(row, row + 4), band);
        for (; row + 3 == n || row + 4 < n; row += 3) Multiply<3, kBandRows / 4>(row, band);
        for (; row < n; row += 2) Multiply<2, kBandRows / 4>(row, band);
      }
    }
  }

 private:
  static constexpr size_t kWidth = kGramSteps * kLanes<R>;
  static constexpr size_t kPitch = kWidth + Buffer::kAlignment / sizeof(R);

  HWY_NOINLINE void Centre(size_t first) {
    const hn::ScalableTag<R> d;
    const auto from = FourRows(tile_, first);
    const R* const centre = tile_.rows().back();
    R* HWY_RESTRICT const to = centred_.get() + first * kPitch;
    auto ahead = read_ahead_.NextPass(tile_);
    for (size_t column = 0, end = tile_.columns(); column < end; column += kLanes<R>) {
      ahead.Step();
      const auto origin = hn::LoadU(d, centre + column);
      HWY_UNROLL(4)
      for (size_t i = 0; i < 4; ++i) {
        hn::Store(hn::Sub(hn::LoadU(d, from[i] + column), origin), d, to + i * kPitch + column);
      }
    }
  }

  // kRows rows from `top`, times 4 * kFours rows from `band`.
  template <size_t kRows, size_t kFours>
  HWY_NOINLINE void Multiply(size_t top, size_t band) {
    const hn::ScalableTag<R> d;
    const R* const a = centred_.get() + top * kPitch;
    const R* const b = centred_.get() + band * kPitch;
    auto ahead = read_ahead_.NextPass(tile_);
    for (size_t i = top; i < std::min(top + kRows, sums_.size()); ++i) {
      Prefetch(Address(sums_.row(i)) + band * sizeof(double));
      Prefetch(Address(sums_.row(i)) + (band + 4 * kFours - 1) * sizeof(double));
    }
    std::array<Four<Vector<R>>, kRows * kFours> sums;
    HWY_UNROLL(8)
    for (auto& four : sums) four.fill(hn::Zero(d));
    for (size_t column = 0, end = tile_.columns(); column < end; column += kLanes<R>) {
      ahead.Step();
      std::array<Vector<R>, kRows> values;
      HWY_UNROLL(4)
      for (size_t i = 0; i < kRows; ++i) values[i] = hn::Load(d, a + i * kPitch + column);
      HWY_UNROLL(8)
      for (size_t j = 0; j < 4 * kFours; ++j) {
        const auto value = InRegister(hn::Load(d, b + j * kPitch + column));
        HWY_UNROLL(4)
        for (size_t i = 0; i < kRows; ++i) {
          auto& sum = sums[i * kFours + j / 4][j % 4];
          sum = hn::MulAdd(value, values[i], sum);
        }
      }
    }
    std::array<Four<R>, kRows * kFours> totals;
    HWY_UNROLL(8)
    for (size_t k = 0; k < totals.size(); ++k) totals[k] = Totals<R>(sums[k]);
    HWY_UNROLL(8)
    for (size_t k = 0; k < totals.size(); ++k) {
      Record(totals[k], top + k / kFours, band + k % kFours * 4);
    }
  }

  // Adds the products of row i with four rows from `first`, as far as the matrix has them.
  HWY_INLINE void Record(const Four<R>& totals, size_t i, size_t first) {
    if (i >= sums_.size()) return;
    double* const row = sums_.row(i);
    const hn::CappedTag<R, 4> d;
    if constexpr (hn::MaxLanes(d) == 4 && kLanes<double> >= 4) {
      const hn::CappedTag<double, 4> wide;
      if (HWY_LIKELY(first + 3 <= i && hn::AllTrue(d, hn::IsFinite(hn::LoadU(d, totals.data()))))) {
        return hn::StoreU(hn::Add(Widen(wide, totals.data()), hn::LoadU(wide, row + first)), wide,
                          row + first);
      }
    }
    for (size_t j = first; j <= std::min(first + 3, i); ++j) {
      row[j] += Checked(totals[j - first], tile_, i, j);
    }
  }

  Tile<R> tile_;
  ReadAhead<R> read_ahead_;
  Scratch<R> centred_;
  SymmetricMatrix& sums_;
};

template <typename R>
void AddNorms(const MixedRows& rows, std::span<double> norms) {
  const hn::ScalableTag<R> d;
  for (Tile<R> tile(rows, 128 * kLanes<R>); tile.Advance();) {
    const R* const centre = tile.rows().back();
    for (size_t top = 0; top < norms.size(); top += 4) {
      const auto from = FourRows(tile, top);
      const auto next = FourRows(tile, top + 4);
      Four<Vector<R>> sums;
      sums.fill(hn::Zero(d));
      for (size_t column = 0; column < tile.columns(); column += kLanes<R>) {
        const auto origin = hn::LoadU(d, centre + column);
        HWY_UNROLL(4)
        for (size_t i = 0; i < 4; ++i) {
          Prefetch(Address(next[i] + column));
          const auto difference = hn::Sub(hn::LoadU(d, from[i] + column), origin);
          sums[i] = hn::MulAdd(difference, difference, sums[i]);
        }
      }
      const auto totals = Totals<R>(sums);
      for (size_t i = top; i < std::min(top + 4, norms.size()); ++i) {
        norms[i] += Checked(totals[i - top], tile, i, i);
      }
    }
  }
}

}  // namespace fedagg::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();
