#include "core/log/background_writer.h"

#include <poll.h>
#include <unistd.h>

#include <cerrno>
#include <condition_variable>
#include <deque>
#include <mutex>
#include <string>
#include <utility>

#include "core/base/clock.h"
#include "core/io/sigpipe.h"

namespace fedagg {
namespace {

constexpr size_t kMaxWaitingBytes = size_t{4} << 20;
// If the reader reads nothing for this long, the writer assumes that it has stopped.
constexpr Duration kReaderTimeout = std::chrono::seconds(1);

// After an error, such as a closed pipe, the text is lost and nothing is reported.
void WriteAll(int descriptor, std::string_view text) {
  while (!text.empty()) {
    const ssize_t count = TEMP_FAILURE_RETRY(write(descriptor, text.data(), text.size()));
    if (count >= 0) {
      text.remove_prefix(count);
    } else if (pollfd writable{descriptor, POLLOUT};
               errno != EAGAIN || poll(&writable, 1, -1) < 0) {
      return;
    }
  }
}

}  // namespace

class BackgroundWriter::Queue {
 public:
  explicit Queue(int descriptor) : descriptor_(descriptor) {}

  void Add(std::string_view text) {
    std::unique_lock lock(mutex_);
    if (bytes_ >= kMaxWaitingBytes) {
      ++dropped_;
      return;
    }
    texts_.emplace_back(text);
    bytes_ += text.size();
    changed_.notify_all();
    const uint64_t number = written_ + texts_.size();
    if (!changed_.wait_for(lock, kReaderTimeout,
                           [&] { return is_behind_ || written_ >= number; })) {
      is_behind_ = true;
    }
  }

  // Writes the queued texts in order, on the writer's thread.
  void WriteUntilClosed() {
    std::unique_lock lock(mutex_);
    for (;;) {
      changed_.wait(lock, [this] { return closed_ || !texts_.empty(); });
      if (closed_) return;
      const std::string& text = texts_.front();
      lock.unlock();
      WriteAll(descriptor_, text);
      lock.lock();
      bytes_ -= text.size();
      texts_.pop_front();
      ++written_;
      changed_.notify_all();
      if (texts_.empty()) is_behind_ = false;
    }
  }

  size_t TakeDropped() {
    const std::lock_guard lock(mutex_);
    return is_behind_ ? 0 : std::exchange(dropped_, 0);
  }

  // Returns false if the writer's thread is still blocked in a write.
  bool Close() {
    std::unique_lock lock(mutex_);
    for (uint64_t seen = written_; !texts_.empty(); seen = written_) {
      if (!changed_.wait_for(lock, kReaderTimeout, [&] { return written_ != seen; })) break;
    }
    closed_ = true;
    changed_.notify_all();
    return texts_.empty();
  }

 private:
  const int descriptor_;

  std::mutex mutex_;  // Guards the members below.
  std::condition_variable changed_;
  std::deque<std::string> texts_;  // A text stays here until it has been written.
  size_t bytes_ = 0;
  uint64_t written_ = 0;
  size_t dropped_ = 0;
  bool is_behind_ = false;  // While this is true, Add does not wait.
  bool closed_ = false;
};

BackgroundWriter::BackgroundWriter(int descriptor)
    : queue_(std::make_shared<Queue>(descriptor)), thread_([queue = queue_] {
        BlockSigpipeOnThisThread();
        queue->WriteUntilClosed();
      }) {}

BackgroundWriter::~BackgroundWriter() { queue_->Close() ? thread_.join() : thread_.detach(); }

void BackgroundWriter::Write(std::string_view text) { queue_->Add(text); }

size_t BackgroundWriter::TakeDropped() { return queue_->TakeDropped(); }

}  // namespace fedagg
