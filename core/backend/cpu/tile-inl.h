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

// Presents a range of columns as whole vectors of R, and pads the last vector with zeros. Rows are
// read in place, unless they need mixing, widening or padding.
template <typename R>
class Tile {
 public:
  Tile(const MixedRows& rows, size_t width)
      : source_(rows.source),
        mixing_(rows.mixing),
        width_(width),
        distinct_(mixing_ != nullptr ? mixing_->distinct.size() : source_.count()),
        mixed_(mixing_ != nullptr ? rows.count() : 0) {}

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

  std::span<const R* const> rows() const { return mixing_ != nullptr ? mixed_ : distinct_; }
  size_t begin() const { return begin_; }
  size_t columns() const { return columns_; }

  // The address of a source row's next tile, for prefetching. There are too many rows for the
  // hardware prefetcher.
  uintptr_t NextTileAddress(size_t row) const {
    return Address(source_.data[std::min(row, source_.count() - 1)]) +
           (begin_ + width_) * SizeOf(source_.dtype);
  }

 private:
  static constexpr DType kReal = sizeof(R) == 8 ? DType::kF64 : DType::kF32;

  const R* PrepareRow(size_t row, size_t slot) {
    const std::byte* from = source_.data[row] + begin_ * SizeOf(source_.dtype);
    if (source_.dtype == kReal && columns_ % kLanes<R> == 0) {
      return reinterpret_cast<const R*>(from);
    }
    R* const to = Slot(slot);
    WidenRow(source_.dtype, from, columns_, to);
    return to;
  }

  const R* PrepareRow(const Mix& mix, size_t slot) {
    if (IsOneRow(mix)) return PrepareRow(mix.front().row, slot);
    R* const to = Slot(slot);
    WriteMix(source_, mix, 1, begin_, begin_ + columns_, kReal, reinterpret_cast<std::byte*>(to));
    std::fill(to + columns_, to + RoundUp(columns_, kLanes<R>), R{0});
    return to;
  }

  R* Slot(size_t slot) {
    const size_t pitch = width_ + Buffer::kAlignment / sizeof(R);  // Spreads rows over cache sets.
    if (copies_ == nullptr) copies_ = AllocateScratch<R>(distinct_.size() * pitch);
    return copies_.get() + slot * pitch;
  }

  Rows source_;
  const Mixing* mixing_;
  size_t width_;
  std::vector<const R*> distinct_;
  std::vector<const R*> mixed_;
  Scratch<R> copies_;
  size_t begin_ = 0;
  size_t columns_ = 0;
};

}  // namespace fedagg::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
