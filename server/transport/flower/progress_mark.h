#pragma once

#include <cstdint>

#include "core/base/clock.h"

namespace fedagg::flower {

// Fewer bytes than this do not count as progress. It is half of HTTP/2's initial window, which a
// client may send without a read by the server, and far more than pings take.
inline constexpr uint64_t kProgressBytes = uint64_t{32} << 10;

// The value that a connection's byte counter had at some moment, and the time that has passed
// since.
struct ProgressMark {
  // Whether the counter, which is now at `now`, has grown by at least `bytes`.
  bool HasMoved(uint64_t now, uint64_t bytes = kProgressBytes) const {
    return now >= count + bytes;
  }

  uint64_t count = 0;
  Duration age{};
};

}  // namespace fedagg::flower
