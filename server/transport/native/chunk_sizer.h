#pragma once

#include <optional>

#include "core/base/clock.h"
#include "proto/native/transfer.h"

namespace fedagg::native {

// Chooses the size of the chunks on one stream. Large chunks take less CPU time. But a client sees
// progress only chunk by chunk, so on a slow link it would reconnect again and again. So chunks are
// small until a download has shown that the link is far faster than it needs to be.
class ChunkSizer {
 public:
  explicit ChunkSizer(Duration stall_timeout) : stall_timeout_(stall_timeout) {}

  // Call for each Fetch from the client. A download begins with one Fetch and ends with another.
  void OnFetch(const v1::Fetch& fetch, TimePoint now) {
    constexpr uint64_t kMinMeasuredBytes = 16 * kLargeChunkBytes;
    constexpr double kMinBytesPerTimeout = 64 * kLargeChunkBytes;
    if (last_ && last_->task == fetch.task() && last_->is_whole &&
        fetch.offset() >= last_->offset + kMinMeasuredBytes) {
      const auto bytes = static_cast<double>(fetch.offset() - last_->offset);
      is_fast_ =
          bytes * Seconds(stall_timeout_) >= kMinBytesPerTimeout * Seconds(now - last_->time);
    }
    last_ = {fetch.task(), fetch.offset(), now, fetch.patch() == 0};
  }

  bool allows_large_chunks() const { return is_fast_; }

 private:
  struct Position {
    uint64_t task;
    uint64_t offset;
    TimePoint time;
    bool is_whole;  // After a patch, the offset of the last Fetch is not what was downloaded.
  };

  Duration stall_timeout_;
  std::optional<Position> last_;
  bool is_fast_ = false;
};

}  // namespace fedagg::native
