// Iterates over the columns of some rows, one tile at a time.

#if defined(FEDAGG_CPU_TILE_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef FEDAGG_CPU_TILE_INL_H
#undef FEDAGG_CPU_TILE_INL_H
#else
#define FEDAGG_CPU_TILE_INL_H
#endif

#include <algorithm>
#include <span>
#include <vector>

#include "core/backend/cpu/lanes-inl.h"
#include "core/backend/cpu/sums-inl.h"
#include "core/base/buffer.h"

HWY_BEFORE_NAMESPACE();
namespace fedagg::cpu::HWY_NAMESPACE {

// Presents a range of columns, padded with zeros to a multiple of `step` columns. Rows are read in
// place, unless they need mixing or padding.
class Tile {
 public:
  // `width` must be a multiple of `step`. A row that is mixed has the source's real type. The other
  // rows have `dtype`, which is the real type or the source's own dtype.
  Tile(const MixedRows& rows, DType dtype, size_t width, size_t step)
      : source_(rows.source),
        mixing_(rows.mixing),
        dtype_(dtype),
        width_(width),
        step_(step),
        distinct_(mixing_ != nullptr ? mixing_->distinct.size() : source_.count()),
        mixed_(mixing_ != nullptr ? rows.count() : 0) {}

  // The narrowest dtype that the first `count` rows of a tile can share.
  static DType CommonDType(const MixedRows& rows, size_t count) {
    for (size_t i = 0; i < count; ++i) {
      if (IsMixed(rows.mixing, i)) return RealOf(rows.source.dtype);
    }
    return rows.source.dtype;
  }

  // Moves to the next columns. The first call moves to the first columns. Returns false if no
  // columns are left.
  HWY_NOINLINE bool Advance() {
    begin_ += columns_;
    columns_ = std::min(width_, source_.columns - begin_);
    if (columns_ == 0) return false;
    for (size_t i = 0; i < distinct_.size(); ++i) {
      distinct_[i] = mixing_ == nullptr ? PrepareRow(i, i) : PrepareRow(mixing_->distinct[i], i);
    }
    for (size_t i = 0; i < mixed_.size(); ++i) mixed_[i] = distinct_[mixing_->of_row[i]];
    return true;
  }

  DType DTypeOf(size_t row) const { return IsMixed(mixing_, row) ? RealOf(dtype_) : dtype_; }
  std::span<const std::byte* const> rows() const { return mixing_ != nullptr ? mixed_ : distinct_; }
  size_t begin() const { return begin_; }
  size_t columns() const { return columns_; }

  // The address of a source row's next tile, for prefetching. There are too many rows for the
  // hardware prefetcher.
  uintptr_t NextTileAddress(size_t row) const {
    return Address(source_.data[std::min(row, source_.count() - 1)]) +
           (begin_ + width_) * SizeOf(source_.dtype);
  }

 private:
  static bool IsMixed(const Mixing* mixing, size_t row) {
    return mixing != nullptr && !IsOneRow(mixing->distinct[mixing->of_row[row]]);
  }

  const std::byte* PrepareRow(size_t row, size_t slot) {
    const std::byte* from = source_.data[row] + begin_ * SizeOf(source_.dtype);
    if (source_.dtype == dtype_ && columns_ % step_ == 0) return from;
    std::byte* const to = PaddedSlot(slot, dtype_);
    if (source_.dtype == dtype_) {
      std::copy_n(from, columns_ * SizeOf(dtype_), to);
    } else {
      WidenRow(source_.dtype, from, columns_, reinterpret_cast<float*>(to));
    }
    return to;
  }

  const std::byte* PrepareRow(const Mix& mix, size_t slot) {
    if (IsOneRow(mix)) return PrepareRow(mix.front().row, slot);
    std::byte* const to = PaddedSlot(slot, RealOf(dtype_));
    WriteMix(source_, mix, 1, begin_, begin_ + columns_, RealOf(dtype_), to);
    return to;
  }

  // Returns memory for one row of this tile, with the padding already written.
  std::byte* PaddedSlot(size_t slot, DType dtype) {
    const size_t size = SizeOf(dtype);
    // The extra cache line spreads the rows over the cache's sets.
    const size_t pitch = width_ * SizeOf(RealOf(dtype)) + Buffer::kAlignment;
    if (copies_ == nullptr) copies_ = AllocateScratch<std::byte>(distinct_.size() * pitch);
    std::byte* const row = copies_.get() + slot * pitch;
    std::fill(row + columns_ * size, row + RoundUp(columns_, step_) * size, std::byte{0});
    return row;
  }

  Rows source_;
  const Mixing* mixing_;
  DType dtype_;
  size_t width_;
  size_t step_;
  std::vector<const std::byte*> distinct_;
  std::vector<const std::byte*> mixed_;
  Scratch<std::byte> copies_;
  size_t begin_ = 0;
  size_t columns_ = 0;
};

}  // namespace fedagg::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
