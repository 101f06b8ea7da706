#include "server/status/sparkline.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <limits>

#include <fmt/format.h>

namespace fedagg {
namespace {

constexpr uint64_t kMaxColumns = 32;
constexpr std::array kBlocks = {"▁", "▂", "▃", "▄", "▅", "▆", "▇", "█"};
constexpr double kOffScaleFactor = 100;
constexpr double kLogScaleFactor = 5;
constexpr double kInfinity = std::numeric_limits<double>::infinity();

struct ValueScale {
  double low = kInfinity;
  double high = -kInfinity;
  bool is_log = false;

  const char* BlockOf(double value) const {
    if (value > high) return "↑";
    if (value < low) return "↓";
    // The linear scale halves the values, so that their difference cannot overflow.
    const auto place = [this](double x) { return is_log ? std::log(x) : x / 2; };
    const double span = place(high) - place(low);
    const double share = span > 0 ? (place(value) - place(low)) / span : 0.5;
    return kBlocks.at(static_cast<size_t>(std::lround(share * (kBlocks.size() - 1))));
  }
};

// Returns the smallest of the curves' largest magnitudes, without the curves that are all zero.
double SmallestPeak(std::span<const Curve* const> curves) {
  double smallest = kInfinity;
  for (const Curve* curve : curves) {
    double peak = 0;
    for (const CurvePoint& point : curve->points()) peak = std::max(peak, std::abs(point.value));
    if (peak > 0) smallest = std::min(smallest, peak);
  }
  return smallest;
}

ValueScale CommonScale(std::span<const Curve* const> curves) {
  // A peak below 1 counts as 1, so that a good accuracy is not off the scale beside a failed run.
  const double peak = std::max(1.0, SmallestPeak(curves));
  ValueScale scale;
  for (const Curve* curve : curves) {
    for (const CurvePoint& point : curve->points()) {
      if (std::abs(point.value) > kOffScaleFactor * peak) continue;
      scale.low = std::min(scale.low, point.value);
      scale.high = std::max(scale.high, point.value);
    }
  }
  scale.is_log =
      scale.low > 0 && (scale.high > 100 * scale.low || scale.high > kLogScaleFactor * peak);
  return scale;
}

}  // namespace

Sparklines DrawSparklines(std::span<const Curve* const> curves) {
  const ValueScale scale = CommonScale(curves);
  uint64_t first = UINT64_MAX;
  uint64_t last = 0;
  for (const Curve* curve : curves) {
    first = std::min(first, curve->points().front().round);
    last = std::max(last, curve->points().back().round);
  }
  const uint64_t last_column = std::min(last - first, kMaxColumns - 1);
  const auto column_of = [&](uint64_t round) {
    const double share = static_cast<double>(round - first) /
                         static_cast<double>(std::max<uint64_t>(last - first, 1));
    return static_cast<size_t>(std::lround(share * static_cast<double>(last_column)));
  };
  Sparklines drawn;
  for (const Curve* curve : curves) {
    // A column shows its last point. A column without a point repeats the column before it.
    std::vector<const char*> cells;
    for (const CurvePoint& point : curve->points()) {
      const char* const previous = cells.empty() ? " " : cells.back();
      cells.resize(column_of(point.round) + 1, previous);
      cells.back() = scale.BlockOf(point.value);
    }
    std::string& line = drawn.lines.emplace_back();
    for (const char* cell : cells) line += cell;
  }
  drawn.axes = fmt::format("rounds {} to {}, from {:.3g} to {:.3g}{}", first, last, scale.low,
                           scale.high, scale.is_log ? ", log scale" : "");
  return drawn;
}

}  // namespace fedagg
