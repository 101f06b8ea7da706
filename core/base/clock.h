#pragma once

#include <chrono>

namespace fedagg {

// The clock for timeouts and durations. It does not jump when the system's date is changed.
using Clock = std::chrono::steady_clock;
using Duration = Clock::duration;
using TimePoint = Clock::time_point;

inline double Seconds(Duration duration) { return std::chrono::duration<double>(duration).count(); }

}  // namespace fedagg
