#pragma once

#include <chrono>

namespace fedagg {

using Clock = std::chrono::steady_clock;
using Duration = Clock::duration;
using TimePoint = Clock::time_point;

inline double Seconds(Duration duration) { return std::chrono::duration<double>(duration).count(); }

}  // namespace fedagg
