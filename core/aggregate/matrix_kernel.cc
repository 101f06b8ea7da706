// Highway compiles this file once per instruction set, each time into its own namespace.

#include "core/aggregate/matrix_kernel.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "core/aggregate/matrix_kernel.cc"
#include <hwy/foreach_target.h>  // Must precede the kernels.
#include <hwy/highway.h>

#include "core/backend/cpu/lanes-inl.h"

HWY_BEFORE_NAMESPACE();
namespace fedagg::cpu::HWY_NAMESPACE {
namespace {

template <size_t kRows, typename T>
HWY_INLINE void AddRows(const T* lower, size_t first, const double* vector,
                        double* HWY_RESTRICT product) {
  const Doubles d;
  std::array<const T*, kRows> rows;
  std::array<Vector<double>, kRows> factors;
  std::array<Vector<double>, kRows> sums;
  for (size_t k = 0; k < kRows; ++k) {
    rows[k] = lower + (first + k) * (first + k + 1) / 2;
    factors[k] = hn::Set(d, vector[first + k]);
    sums[k] = hn::Zero(d);
  }
  const size_t whole = first - first % kLanes<double>;
  for (size_t j = 0; j < whole; j += kLanes<double>) {
    const auto values = hn::LoadU(d, vector + j);
    auto column_sums = hn::LoadU(d, product + j);
    for (size_t k = 0; k < kRows; ++k) {
      const auto entries = Widen(d, rows[k] + j);
      sums[k] = hn::MulAdd(entries, values, sums[k]);
      column_sums = hn::MulAdd(entries, factors[k], column_sums);
    }
    hn::StoreU(column_sums, d, product + j);
  }
  HWY_UNROLL(8)
  for (size_t k = 0; k < kRows; ++k) {
    const size_t i = first + k;
    double sum = hn::GetLane(hn::SumOfLanes(d, sums[k])) + rows[k][i] * vector[i];
    for (size_t j = whole; j < i; ++j) {
      sum += rows[k][j] * vector[j];
      product[j] += rows[k][j] * vector[i];
    }
    product[i] += sum;
  }
}

template <typename T>
void AddProduct(const T* lower, size_t begin, size_t end, const double* vector, double* product) {
  constexpr size_t kRows = std::max<size_t>(kLanes<double>, 4);
  for (; begin + kRows <= end; begin += kRows) AddRows<kRows>(lower, begin, vector, product);
  for (; begin < end; ++begin) AddRows<1>(lower, begin, vector, product);
}

void AddProductOfDoubles(const double* lower, size_t begin, size_t end, const double* vector,
                         double* product) {
  AddProduct(lower, begin, end, vector, product);
}

void AddProductOfFloats(const float* lower, size_t begin, size_t end, const double* vector,
                        double* product) {
  AddProduct(lower, begin, end, vector, product);
}

}  // namespace
}  // namespace fedagg::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace fedagg::cpu {

HWY_EXPORT(AddProductOfDoubles);
HWY_EXPORT(AddProductOfFloats);

void AddProductOfRows(const double* lower, size_t begin, size_t end, const double* vector,
                      double* product) {
  HWY_DYNAMIC_DISPATCH(AddProductOfDoubles)(lower, begin, end, vector, product);
}

void AddProductOfRows(const float* lower, size_t begin, size_t end, const double* vector,
                      double* product) {
  HWY_DYNAMIC_DISPATCH(AddProductOfFloats)(lower, begin, end, vector, product);
}

}  // namespace fedagg::cpu
#endif
