#include "core/aggregate/integers.h"

#include <oneapi/tbb/blocked_range.h>
#include <oneapi/tbb/parallel_for.h>

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <cstring>
#include <limits>

namespace fedagg {
namespace {

__extension__ using Wide = __int128;
using Columns = tbb::blocked_range<size_t>;

template <typename Function>
auto WithIntegerType(DType dtype, Function function) {
  FEDAGG_CHECK(IsInteger(dtype));
  switch (dtype) {
    case DType::kI8:
      return function(int8_t{});
    case DType::kI16:
      return function(int16_t{});
    case DType::kI32:
      return function(int32_t{});
    case DType::kI64:
      return function(int64_t{});
    case DType::kU16:
      return function(uint16_t{});
    case DType::kU32:
      return function(uint32_t{});
    case DType::kU64:
      return function(uint64_t{});
    default:
      return function(uint8_t{});  // Also bool, which is 0 or 1.
  }
}

// Rows need not be aligned.
template <typename T>
T Load(const std::byte* row, size_t column) {
  T value;
  std::memcpy(&value, row + column * sizeof(T), sizeof(T));
  return value;
}

template <typename T>
void Store(T value, std::byte* row, size_t column) {
  std::memcpy(row + column * sizeof(T), &value, sizeof(T));
}

// Rounds `whole + fraction` to the nearest T. `fraction` is in [0, 1).
template <typename T>
T RoundToEven(Wide whole, double fraction) {
  if (fraction > 0.5 || (fraction == 0.5 && whole % 2 != 0)) ++whole;
  return static_cast<T>(
      std::clamp<Wide>(whole, std::numeric_limits<T>::min(), std::numeric_limits<T>::max()));
}

// Sums the difference of each row from the first row. A double holds that difference exactly even
// if the values are above 2^53, as long as the rows are close.
template <typename T>
class TypedSum final : public IntegerSum {
 public:
  explicit TypedSum(size_t columns) : differences_(columns) {}

  void Add(const std::byte* row, double weight) override {
    if (weight == 0) return;
    while (first_.size() < differences_.size()) first_.push_back(Load<T>(row, first_.size()));
    for (size_t i = 0; i < differences_.size(); ++i) {
      differences_[i] += weight * static_cast<double>(Wide{Load<T>(row, i)} - first_[i]);
    }
  }

  void ReadMean(double total_weight, std::byte* out) const override {
    FEDAGG_CHECK(first_.size() == differences_.size());
    for (size_t i = 0; i < differences_.size(); ++i) {
      const double shift = differences_[i] / total_weight;
      const double whole = std::floor(shift);
      Store(RoundToEven<T>(first_[i] + static_cast<Wide>(whole), shift - whole), out, i);
    }
  }

  void Reset() override {
    first_.clear();
    std::ranges::fill(differences_, 0.0);
  }

 private:
  std::vector<T> first_;
  std::vector<double> differences_;
};

template <typename T>
T Median(std::vector<T>& values) {
  const auto upper = values.begin() + static_cast<ptrdiff_t>(values.size() / 2);
  std::nth_element(values.begin(), upper, values.end());
  if (values.size() % 2 == 1) return *upper;
  const Wide sum = Wide{*std::max_element(values.begin(), upper)} + *upper;
  return RoundToEven<T>(sum >> 1, sum % 2 == 0 ? 0 : 0.5);
}

}  // namespace

std::unique_ptr<IntegerSum> IntegerSum::Make(DType dtype, size_t columns) {
  return WithIntegerType(dtype, [&]<typename T>(T) -> std::unique_ptr<IntegerSum> {
    return std::make_unique<TypedSum<T>>(columns);
  });
}

void IntegerMean(const Rows& rows, std::span<const double> weights, double total, std::byte* out) {
  const Columns all(0, rows.columns, 4096);
  const auto average = [&](const Columns& columns) {
    const size_t offset = columns.begin() * SizeOf(rows.dtype);
    const auto sum = IntegerSum::Make(rows.dtype, columns.size());
    for (size_t i = 0; i < rows.count(); ++i) sum->Add(rows.data[i] + offset, weights[i]);
    sum->ReadMean(total, out + offset);
  };
  tbb::parallel_for(all, average, tbb::simple_partitioner());
}

void IntegerMedian(const Rows& rows, std::byte* out) {
  tbb::parallel_for(Columns(0, rows.columns, 4096), [&](const Columns& columns) {
    WithIntegerType(rows.dtype, [&]<typename T>(T) {
      std::vector<T> values(rows.count());
      for (size_t column = columns.begin(); column < columns.end(); ++column) {
        std::ranges::transform(rows.data, values.begin(),
                               [&](const std::byte* row) { return Load<T>(row, column); });
        Store(Median(values), out, column);
      }
    });
  });
}

}  // namespace fedagg
