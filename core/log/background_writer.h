#pragma once

#include <memory>
#include <string_view>
#include <thread>

namespace fedagg {

// Writes lines to standard output or standard error, so that a slow reader cannot block the
// program. While the reader keeps up, each line is written before Write returns. Otherwise lines
// wait in memory, and new lines are dropped once too many are waiting. Thread-safe.
class BackgroundWriter {
 public:
  explicit BackgroundWriter(int descriptor);
  BackgroundWriter(const BackgroundWriter&) = delete;

  // Waits until the remaining lines are written, but gives up if the reader stops reading.
  ~BackgroundWriter();

  void Write(std::string_view text);

  // Returns how many texts were dropped since the last call. It returns zero until the reader has
  // caught up.
  size_t TakeDropped();

 private:
  class Queue;

  // The thread shares the queue, because the thread may stay blocked in a write after this object
  // is destroyed.
  std::shared_ptr<Queue> queue_;
  std::thread thread_;
};

}  // namespace fedagg
