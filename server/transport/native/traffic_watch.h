#pragma once

#include <cstdint>
#include <optional>
#include <utility>

#include "core/base/clock.h"
#include "server/transport/native/server_stream.h"

namespace fedagg::native {

// Finds the progress of one stream in its byte counters. On a slow link a message can take longer
// than the stall timeout, because it is a large chunk or because it waits behind other chunks.
class TrafficWatch {
 public:
  // For each direction in which bytes have moved, a time that is no later than the last of them.
  struct Progress {
    std::optional<TimePoint> received;
    std::optional<TimePoint> delivered;
  };

  TrafficWatch() = default;
  TrafficWatch(const ServerStream& stream, Duration interval, TimePoint now)
      : interval_(interval), last_poll_(now), counted_(stream.ReadTraffic()) {}

  // Returns the progress since the last poll. It reads the counters at most once in each interval.
  Progress Poll(const ServerStream& stream, TimePoint now) {
    if (!counted_ || now - last_poll_ < interval_) return {};
    const TimePoint since = std::exchange(last_poll_, now);
    const std::optional<Traffic> traffic = stream.ReadTraffic();
    if (!traffic) {
      counted_.reset();
      return {};
    }
    const auto progress_of = [since](uint64_t bytes,
                                     uint64_t& counted) -> std::optional<TimePoint> {
      if (bytes < counted + kProgressBytes) return std::nullopt;
      counted = bytes;
      return since;
    };
    return {progress_of(traffic->received, counted_->received),
            progress_of(traffic->delivered, counted_->delivered)};
  }

  bool has_counters() const { return counted_.has_value(); }

 private:
  Duration interval_{};
  TimePoint last_poll_;
  std::optional<Traffic> counted_;  // The bytes that have already counted as progress.
};

}  // namespace fedagg::native
