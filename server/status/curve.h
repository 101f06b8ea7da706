#pragma once

#include <cstddef>
#include <cstdint>
#include <vector>

namespace fedagg {

struct CurvePoint {
  uint64_t round = 0;
  double value = 0;
  size_t index = 0;  // The position of the round's record in rounds.jsonl.
};

// The values of one figure by round, in bounded memory. The rounds are divided into intervals of
// step() rounds, and the curve keeps its first point and the last point of each interval. The step
// doubles whenever there are too many points.
//
// A reader that has older points can append the newer points and apply the same rule, and then has
// the same curve. The status page does that.
class Curve {
 public:
  static constexpr size_t kMaxPoints = 200;

  // Ignores a point whose value is not finite, or whose round is not after the last point's round.
  // Returns whether the point was taken.
  bool Add(CurvePoint point);

  uint64_t step() const { return step_; }
  const std::vector<CurvePoint>& points() const { return points_; }

 private:
  // Appends the point, or replaces the last point if both are in the same interval.
  void Append(CurvePoint point);

  uint64_t step_ = 1;
  std::vector<CurvePoint> points_;
};

}  // namespace fedagg
