#pragma once

#include <cstdint>

#include "core/base/clock.h"
#include "server/transport/traffic.h"

namespace fedagg::flower {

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
