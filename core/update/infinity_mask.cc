#include "core/update/infinity_mask.h"

#include <algorithm>
#include <cmath>
#include <limits>

#include "core/base/checksum.h"
#include "core/math/averages.h"
#include "core/tensor/values.h"
#include "core/update/convert.h"

namespace fedagg {
namespace {

constexpr double kInfinity = std::numeric_limits<double>::infinity();

double MeanOf(std::span<const double> values, std::span<const InfinityMask::Extracted> updates) {
  WeightedMean mean;
  for (size_t i = 0; i < values.size(); ++i) mean.Add(values[i], updates[i].weight);
  return mean.value().value_or(NAN);
}

}  // namespace

InfinityMask InfinityMask::Of(DType dtype, Bytes values) {
  if (CheckValues(dtype, values).ok()) return InfinityMask(dtype);
  return OfMajority(dtype, {&values, 1}, 1);
}

InfinityMask InfinityMask::OfMajority(DType dtype, std::span<const Bytes> updates, size_t total) {
  InfinityMask mask(dtype);
  for (size_t element = 0; element < updates.front().size() / SizeOf(dtype); ++element) {
    size_t positive = 0;
    size_t negative = 0;
    for (const Bytes update : updates) {
      const double value = LoadNumber(dtype, update, element);
      if (std::isinf(value)) ++(value > 0 ? positive : negative);
    }
    if (2 * std::max(positive, negative) > total) {
      mask.Append(element, positive > negative ? kInfinity : -kInfinity);
    }
  }
  return mask;
}

void InfinityMask::Append(size_t element, double value) {
  if (runs_.empty() || runs_.back().end != element || runs_.back().value != value) {
    runs_.push_back({element, element, value});
  }
  ++runs_.back().end;
}

uint64_t InfinityMask::Digest() const { return Checksum(std::as_bytes(std::span(runs_)), 0); }

std::vector<double> InfinityMask::Extract(std::span<std::byte> values) const {
  const bool unchanged = std::ranges::all_of(runs_, [&](const Run& run) {
    size_t element = run.begin;
    while (element < run.end && LoadNumber(dtype_, values, element) == run.value) ++element;
    return element == run.end;
  });
  std::vector<double> extracted;
  for (const Run& run : runs_) {
    for (size_t element = run.begin; element < run.end; ++element) {
      const double value = unchanged ? run.value : LoadNumber(dtype_, values, element);
      if (!unchanged) extracted.push_back(value);
      if (value != run.value && !std::isfinite(value)) continue;
      std::ranges::fill(values.subspan(element * SizeOf(dtype_), SizeOf(dtype_)), std::byte{0});
    }
  }
  return extracted;
}

Status InfinityMask::Restore(std::span<const Extracted> updates, Statistic statistic,
                             std::span<std::byte> aggregate) const {
  const bool unchanged =
      std::ranges::all_of(updates, [](const Extracted& update) { return update.values.empty(); });
  std::vector<double> column(updates.size());
  size_t index = 0;
  for (const Run& run : runs_) {
    for (size_t element = run.begin; element < run.end; ++element, ++index) {
      if (unchanged) {
        StoreInfinity(dtype_, run.value < 0, aggregate, element);
        continue;
      }
      std::ranges::transform(updates, column.begin(), [&](const Extracted& update) {
        return update.values.empty() ? run.value : update.values[index];
      });
      const double value =
          statistic == Statistic::kMedian ? Median(std::span(column)) : MeanOf(column, updates);
      FEDAGG_TRY(ConvertFloats(DType::kF64, std::as_bytes(std::span(&value, 1)), dtype_,
                               aggregate.subspan(element * SizeOf(dtype_), SizeOf(dtype_)),
                               element));
    }
  }
  return {};
}

}  // namespace fedagg
