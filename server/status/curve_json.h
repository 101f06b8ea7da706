#pragma once

#include "core/json/json.h"
#include "server/status/curve.h"

namespace fedagg {

// Returns [round, value] for each point whose record has the index `from` or a higher index.
inline json::Json EncodePoints(const Curve& curve, size_t from = 0) {
  json::Json points = json::Json::array();
  for (const CurvePoint& point : curve.points()) {
    if (point.index >= from) points.push_back(json::Json::array({point.round, point.value}));
  }
  return points;
}

}  // namespace fedagg
