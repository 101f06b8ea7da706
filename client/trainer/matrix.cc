#include "client/trainer/matrix.h"

#include <array>

#include "core/base/check.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "client/trainer/matrix.cc"
#include <hwy/foreach_target.h>  // Must precede highway.h.

#include <hwy/highway.h>

HWY_BEFORE_NAMESPACE();
namespace fedagg::HWY_NAMESPACE {
namespace {

namespace hn = hwy::HWY_NAMESPACE;

// Computes a block of c that is kRows high and kVectors vectors wide. The block stays in registers
// over the whole inner dimension.
template <size_t kRows, size_t kVectors, typename D>
HWY_INLINE void Block(D d, float scale, MatrixView a, MatrixView b, float* c, size_t row,
                      size_t column) {
  constexpr size_t kLanes = hn::MaxLanes(D());
  std::array<hn::Vec<D>, kRows * kVectors> sums;
  for (auto& sum : sums) sum = hn::Zero(d);
  for (size_t k = 0; k < a.columns; ++k) {
    const float* from = b.data + k * b.columns + column;
    HWY_UNROLL(8)
    for (size_t s = 0; s < sums.size(); ++s) {
      sums[s] = hn::MulAdd(hn::Set(d, a(row + s / kVectors, k)),
                           hn::LoadU(d, from + s % kVectors * kLanes), sums[s]);
    }
  }
  HWY_UNROLL(8)
  for (size_t s = 0; s < sums.size(); ++s) {
    float* to = c + (row + s / kVectors) * b.columns + column + s % kVectors * kLanes;
    hn::StoreU(hn::MulAdd(hn::Set(d, scale), sums[s], hn::LoadU(d, to)), d, to);
  }
}

template <size_t kRows>
void Band(float scale, MatrixView a, MatrixView b, float* c, size_t row) {
  const hn::ScalableTag<float> wide;
  const hn::CappedTag<float, 8> narrow;
  size_t column = 0;
  for (; column + 2 * hn::Lanes(wide) <= b.columns; column += 2 * hn::Lanes(wide)) {
    Block<kRows, 2>(wide, scale, a, b, c, row, column);
  }
  for (; column + hn::Lanes(narrow) <= b.columns; column += hn::Lanes(narrow)) {
    Block<kRows, 1>(narrow, scale, a, b, c, row, column);
  }
  for (; column < b.columns; ++column) {
    Block<kRows, 1>(hn::CappedTag<float, 1>(), scale, a, b, c, row, column);
  }
}

void MultiplyAddKernel(float scale, MatrixView a, MatrixView b, float* c) {
  size_t row = 0;
  for (; row + 4 <= a.rows; row += 4) Band<4>(scale, a, b, c, row);
  for (; row < a.rows; ++row) Band<1>(scale, a, b, c, row);
}

}  // namespace
}  // namespace fedagg::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace fedagg {

HWY_EXPORT(MultiplyAddKernel);

void MultiplyAdd(float scale, MatrixView a, MatrixView b, float* c) {
  FEDAGG_CHECK(a.columns == b.rows && !b.transposed);
  HWY_DYNAMIC_DISPATCH(MultiplyAddKernel)(scale, a, b, c);
}

}  // namespace fedagg
#endif
