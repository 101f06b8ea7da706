#pragma once

#include <memory>
#include <string_view>
#include <thread>

namespace fedagg {

// Writes lines to standard output or error without depending on their reader. While the reader
// keeps up, each line is written before Write returns. Otherwise lines wait in memory, and beyond
// a limit they are dropped. Thread-safe.
class BackgroundWriter {
 public:
  explicit BackgroundWriter(int descriptor);
  BackgroundWriter(const BackgroundWriter&) = delete;

  // Waits for the remaining lines, for as long as the reader takes some.
  ~BackgroundWriter();

  void Write(std::string_view text);

  // How many texts were dropped since the last call. Zero until the reader has caught up.
  size_t TakeDropped();

 private:
  class Queue;

  std::shared_ptr<Queue> queue_;  // The thread shares it, as it may never return from a write.
  std::thread thread_;
};

}  // namespace fedagg
