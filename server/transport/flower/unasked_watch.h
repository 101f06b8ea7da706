#pragma once

#include <cstdint>

#include "core/base/clock.h"
#include "server/transport/flower/transfer_watch.h"

namespace fedagg::flower {

// Flower's answers do not name their task, and where memory is short no read is posted between
// tasks. A message that a client sent then would pass for the answer to its next task. This tells
// such a message by `received`, the count of bytes that have arrived on the stream's connection.
class UnaskedWatch {
 public:
  // Call when the stream opens, when a task is about to be sent, and when its answer has been read.
  void Mark(uint64_t received) {
    mark_ = received;
    since_mark_ = {};
  }

  // How much has arrived of what may be a large message, or zero if it may all be pings. Call it
  // only between tasks, with the time since the last call.
  uint64_t BytesArriving(uint64_t received, Duration elapsed) {
    if (received >= mark_ + kProgressBytes) return received - mark_;
    since_mark_ += elapsed;
    if (since_mark_ >= kPeriod) Mark(received);
    return 0;
  }

  // Whether a message that has just been read is larger than all that arrived since the task was
  // sent. A count of zero comes from a system that keeps none, or from a closed connection.
  bool BeganBeforeTask(uint64_t received, uint64_t message_bytes) const {
    return received > 0 && received < mark_ + message_bytes;
  }

 private:
  // Pings do not add up to kProgressBytes in this time.
  static constexpr Duration kPeriod = std::chrono::seconds(5);

  uint64_t mark_ = 0;
  Duration since_mark_{};
};

}  // namespace fedagg::flower
