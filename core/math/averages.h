#pragma once

#include <algorithm>
#include <concepts>
#include <optional>
#include <span>

// Means and medians of a few numbers, such as clients' metrics. Whole tensors are averaged by a
// back end instead.
namespace fedagg {

// A running weighted mean. Its sums are long doubles, so finite doubles cannot overflow them. A
// value with a weight of zero is ignored, even if the value is infinite.
class WeightedMean {
 public:
  void Add(long double value, long double weight) {
    if (weight == 0) return;
    sum_ += value * weight;
    total_weight_ += weight;
  }

  // Returns nothing if no value had any weight.
  std::optional<double> value() const {
    if (total_weight_ == 0) return std::nullopt;
    return static_cast<double>(sum_ / total_weight_);
  }

 private:
  long double sum_ = 0;
  long double total_weight_ = 0;
};

// Sorts `values`, which must not be empty, and returns their median. The median of an even number
// of values is the mean of the middle two.
template <std::floating_point T>
T Median(std::span<T> values) {
  std::ranges::sort(values);
  const long double low = values[(values.size() - 1) / 2];
  return static_cast<T>((low + values[values.size() / 2]) / 2);
}

}  // namespace fedagg
