#pragma once

#include <cstdint>

#include "core/base/clock.h"
#include "server/transport/flower/progress_mark.h"

namespace fedagg::flower {

// Detects a message that a client sends when it has no task. Flower's answers do not name their
// task, and when memory is short the server does not read between tasks. So such a message would be
// taken for the answer to the next task. In each method, `received` is the number of bytes that
// have arrived on the stream's connection.
class UnaskedWatch {
 public:
  // Call when the stream opens, just before a task is sent, and when an answer has been read.
  void Mark(uint64_t received) { mark_ = {received}; }

  // Returns how many bytes of a possible large message have arrived, or zero if the bytes may all
  // be pings. Call it only between tasks, with the time since the last call.
  uint64_t BytesArriving(uint64_t received, Duration elapsed) {
    if (mark_.HasMoved(received)) return received - mark_.count;
    mark_.age += elapsed;
    if (mark_.age >= kPeriod) Mark(received);
    return 0;
  }

  // Whether a message that was just read is larger than everything that arrived after the task was
  // sent. A count of zero proves nothing: the system keeps no counters, or the connection closed.
  bool BeganBeforeTask(uint64_t received, uint64_t message_bytes) const {
    return received > 0 && !mark_.HasMoved(received, message_bytes);
  }

 private:
  // Pings do not add up to kProgressBytes in this time.
  static constexpr Duration kPeriod = std::chrono::seconds(5);

  ProgressMark mark_;
};

}  // namespace fedagg::flower
