// Computes the inner products of rows after subtracting a centre. Within a tile, each SIMD lane
// adds at most kGramSteps products as R. The tiles' sums are added as double.
//
// kernels.cc includes this once per instruction set, so it has no include guard.

#include <algorithm>
#include <array>
#include <cmath>

#include "core/backend/cpu/tile-inl.h"

HWY_BEFORE_NAMESPACE();
namespace fedagg::cpu::HWY_NAMESPACE {

constexpr bool kHas32Registers = HWY_ARCH_X86 ? HWY_TARGET <= HWY_AVX3 : HWY_ARCH_ARM_A64;

// A band is a group of rows. Multiplying three rows by a band needs as many sums as the registers
// can hold beside the inputs.
constexpr size_t kBandRows = kHas32Registers ? 8 : 4;
// The number of vectors in each row of a tile. A band and three more rows fit in the L1 cache.
constexpr size_t kGramSteps = kLanes<float> > 8 ? 40 : 96;
// The loops over a row take this many vectors at a time.
constexpr size_t kVectorsPerStep = 4;

template <typename T>
using Four = std::array<T, 4>;

// Returns the sum of the lanes of each vector. Transposing while adding needs only a third of the
// operations.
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

// The slow path, for rows so far from the centre that their product overflows float.
HWY_NOINLINE inline double ProductAsDouble(const Tile& tile, size_t i, size_t j) {
  const Doubles d;
  const std::array rows = {i, j, tile.rows().size() - 1};
  HWY_ALIGN std::array<std::array<double, 256>, 3> wide;
  auto sum = hn::Zero(d);
  for (size_t begin = 0; begin < tile.columns(); begin += wide[0].size()) {
    const size_t columns = std::min(wide[0].size(), tile.columns() - begin);
    for (size_t k = 0; k < rows.size(); ++k) {
      const DType dtype = tile.DTypeOf(rows[k]);
      WidenRow(dtype, tile.rows()[rows[k]] + begin * SizeOf(dtype), columns, wide[k].data());
    }
    for (size_t column = 0; column < columns; column += kLanes<double>) {
      const auto centre = hn::Load(d, &wide[2][column]);
      sum = hn::MulAdd(hn::Sub(hn::Load(d, &wide[0][column]), centre),
                       hn::Sub(hn::Load(d, &wide[1][column]), centre), sum);
    }
  }
  return hn::GetLane(hn::SumOfLanes(d, sum));
}

template <typename R>
HWY_INLINE double Checked(R product, const Tile& tile, size_t i, size_t j) {
  return HWY_LIKELY(std::isfinite(product)) ? product : ProductAsDouble(tile, i, j);
}

// Forces the vector into a register. GCC would otherwise load it again for each product, and loads
// are the bottleneck.
template <typename V>
HWY_INLINE V InRegister(V vector) {
#if HWY_ARCH_X86 && HWY_TARGET <= HWY_AVX2
  asm("" : "+v"(vector.raw));
#endif
  return vector;
}

// Prefetches the next tile while the current tile is in use, so that memory access overlaps
// arithmetic. The prefetches are spread evenly, because a burst of them would stall the processor.
template <typename R>
class ReadAhead {
 public:
  explicit ReadAhead(const Tile& tile) : tile_(tile) {}

  // Call for each new tile. It assumes that the tile takes as many steps as the previous tile.
  void Restart(const Rows& source) {
    row_bytes_ = kGramSteps * kLanes<R> * SizeOf(source.dtype);
    const size_t prefetches = std::max<size_t>(std::exchange(steps_, 0) * kPrefetchesPerStep, 1);
    // The last steps are left over, so that the last lines arrive in time.
    stride_ = std::min(row_bytes_ * source.count() * 9 / 8 / prefetches + 1, Buffer::kAlignment);
    rows_left_ = source.count();
    address_ = end_ = 0;
  }

  // Call once for every kVectorsPerStep vectors of a row that are multiplied.
  HWY_INLINE void Step() {
    ++steps_;
    if (HWY_UNLIKELY(address_ >= end_)) {
      if (rows_left_ == 0) return;
      address_ = tile_.NextTileAddress(--rows_left_);  // The last rows are needed first.
      end_ = address_ + row_bytes_;
    }
    HWY_UNROLL(4)
    for (size_t k = 0; k < kPrefetchesPerStep; ++k, address_ += stride_) PrefetchToL2(address_);
  }

 private:
  static constexpr size_t kPrefetchesPerStep =
      CeilDiv(kVectorsPerStep * sizeof(Vector<R>), Buffer::kAlignment);

  const Tile& tile_;
  size_t row_bytes_ = 0;
  size_t stride_ = 0;
  size_t steps_ = 0;
  size_t rows_left_ = 0;
  uintptr_t address_ = 0;
  uintptr_t end_ = 0;
};

// Returns four rows, starting at `first`. Rows past the end are replaced by the last row.
template <typename T>
HWY_INLINE Four<const T*> FourRows(std::span<const std::byte* const> rows, size_t first) {
  Four<const T*> four;
  for (size_t k = 0; k < 4; ++k) {
    four[k] = reinterpret_cast<const T*>(rows[std::min(first + k, rows.size() - 1)]);
  }
  return four;
}

// Processes a tile one band of rows at a time, starting with the last band. A band is centred once
// and stays in the L1 cache. It is multiplied by its own rows and by all later rows.
template <typename R>
class GramKernel {
 public:
  GramKernel(const MixedRows& rows, SymmetricMatrix& sums)
      : source_(rows.source),
        dtype_(Tile::CommonDType(rows, rows.count())),
        tile_(rows, dtype_, kWidth, kStep),
        read_ahead_(tile_),
        centred_(AllocateScratch<R>(RoundUp(sums.size(), kBandRows) * kPitch)),
        sums_(sums) {
    // These rows fill the last band. Their products are not used.
    const size_t n = sums.size();
    std::fill_n(centred_.get() + n * kPitch, (RoundUp(n, kBandRows) - n) * kPitch, R{0});
  }

  void Run() {
    const size_t n = sums_.size();
    while (tile_.Advance()) {
      read_ahead_.Restart(source_);
      uncentred_ = n;
      for (size_t end = RoundUp(n, kBandRows); end > 0; end -= kBandRows) {
        const size_t band = end - kBandRows;
        while (uncentred_ > band) Centre(TakeUncentredRow());
        size_t row = band;
        if (kBandRows == 8) Multiply<4, 1>(std::exchange(row, row + 4), band);
        for (; row + 3 == n || row + 4 < n; row += 3) Multiply<3, kBandRows / 4>(row, band);
        for (; row < n; row += 2) Multiply<2, kBandRows / 4>(row, band);
      }
    }
  }

 private:
  static constexpr size_t kWidth = kGramSteps * kLanes<R>;
  static constexpr size_t kStep = kVectorsPerStep * kLanes<R>;
  static constexpr size_t kPitch = kWidth + Buffer::kAlignment / sizeof(R);

  // Where to read a row and the centre, and where to write their difference.
  struct RowToCentre {
    const std::byte* values;
    const std::byte* centre;
    R* out;
  };

  RowToCentre TakeUncentredRow() {
    const size_t row = --uncentred_;
    return {tile_.rows()[row], tile_.rows().back(), centred_.get() + row * kPitch};
  }

  // Centres kStep columns.
  static HWY_INLINE void CentreStep(DType dtype, const RowToCentre& row, size_t first) {
    WithElementTypeOf<R>(dtype, [&]<typename T>(T) HWY_ATTR __attribute__((always_inline)) {
      const hn::ScalableTag<R> d;
      HWY_UNROLL(2)
      for (size_t k = 0; k < kVectorsPerStep; k += 2) {
        const size_t column = first + k * kLanes<R>;
        const auto values = WidenTwoInAnyOrder<R>(reinterpret_cast<const T*>(row.values) + column);
        const auto centre = WidenTwoInAnyOrder<R>(reinterpret_cast<const T*>(row.centre) + column);
        hn::Store(hn::Sub(values[0], centre[0]), d, row.out + column);
        hn::Store(hn::Sub(values[1], centre[1]), d, row.out + column + kLanes<R>);
      }
    });
  }

  HWY_NOINLINE void Centre(RowToCentre row) const {
    const DType dtype = dtype_;
    for (size_t column = 0, end = tile_.columns(); column < end; column += kStep) {
      CentreStep(dtype, row, column);
    }
  }

  // Multiplies kRows rows, starting at `top`, by 4 * kFours rows, starting at `band`. It also
  // centres a row of a later band, because that work waits for the cache while this work does not.
  template <size_t kRows, size_t kFours>
  HWY_NOINLINE void Multiply(size_t top, size_t band) {
    const hn::ScalableTag<R> d;
    const R* const a = centred_.get() + top * kPitch;
    const R* const b = centred_.get() + band * kPitch;
    for (size_t i = top; i < std::min(top + kRows, sums_.size()); ++i) {
      Prefetch(Address(sums_.row(i)) + band * sizeof(double));
      Prefetch(Address(sums_.row(i)) + (band + 4 * kFours - 1) * sizeof(double));
    }
    std::array<Four<Vector<R>>, kRows * kFours> sums;
    HWY_UNROLL(8)
    for (auto& four : sums) four.fill(hn::Zero(d));
    const auto add_products = [&](size_t column) HWY_ATTR __attribute__((always_inline)) {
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
    };
    const DType dtype = dtype_;
    const RowToCentre later = uncentred_ > 0 ? TakeUncentredRow() : RowToCentre{};
    for (size_t column = 0, end = tile_.columns(); column < end; column += kStep) {
      read_ahead_.Step();
      if (later.out != nullptr) CentreStep(dtype, later, column);
      HWY_UNROLL(4)
      for (size_t k = 0; k < kVectorsPerStep; ++k) add_products(column + k * kLanes<R>);
    }
    std::array<Four<R>, kRows * kFours> totals;
    HWY_UNROLL(8)
    for (size_t k = 0; k < totals.size(); ++k) totals[k] = Totals<R>(sums[k]);
    HWY_UNROLL(8)
    for (size_t k = 0; k < totals.size(); ++k) {
      Record(totals[k], top + k / kFours, band + k % kFours * 4);
    }
  }

  // Adds the products of row i with the four rows starting at `first`. Skips entries outside the
  // matrix's lower triangle.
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

  Rows source_;
  DType dtype_;
  Tile tile_;
  ReadAhead<R> read_ahead_;
  Scratch<R> centred_;
  size_t uncentred_ = 0;  // The rows before this one are not yet in `centred_`.
  SymmetricMatrix& sums_;
};

// All rows but the centre have the type T, whose dtype is `dtype`.
template <typename R, typename T>
void AddNorms(const MixedRows& rows, DType dtype, std::span<double> norms) {
  constexpr size_t kWidth = 128 * kLanes<R>;
  const hn::ScalableTag<R> d;
  HWY_ALIGN std::array<R, kWidth> centre;
  for (Tile tile(rows, dtype, kWidth, kLanes<R>); tile.Advance();) {
    WidenRow(tile.DTypeOf(norms.size()), tile.rows().back(), tile.columns(), centre.data());
    for (size_t top = 0; top < norms.size(); top += 4) {
      const auto from = FourRows<T>(tile.rows().first(norms.size()), top);
      const auto next = FourRows<T>(tile.rows().first(norms.size()), top + 4);
      Four<Vector<R>> sums;
      sums.fill(hn::Zero(d));
      for (size_t column = 0; column < tile.columns(); column += kLanes<R>) {
        const auto origin = hn::Load(d, &centre[column]);
        HWY_UNROLL(4)
        for (size_t i = 0; i < 4; ++i) {
          Prefetch(Address(next[i] + column));
          const auto difference = hn::Sub(Widen(d, from[i] + column), origin);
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
