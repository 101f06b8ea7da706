#include "server/status/curve.h"

#include <cmath>
#include <utility>

namespace fedagg {

bool Curve::Add(CurvePoint point) {
  if (!std::isfinite(point.value)) return false;
  if (!points_.empty() && point.round <= points_.back().round) return false;
  Append(point);
  while (points_.size() > kMaxPoints) {
    step_ *= 2;
    for (const CurvePoint& earlier : std::exchange(points_, {})) Append(earlier);
  }
  return true;
}

void Curve::Append(CurvePoint point) {
  if (points_.size() > 1 && points_.back().round / step_ == point.round / step_) points_.pop_back();
  points_.push_back(point);
}

}  // namespace fedagg
