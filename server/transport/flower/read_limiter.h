#pragma once

#include <functional>
#include <list>
#include <memory>
#include <mutex>
#include <optional>

#include "core/concurrency/ticker.h"

namespace fedagg::flower {

// Keeps Flower's updates within their share of the memory budget. gRPC gathers a message whole once
// we ask to read it, and the asking cannot be taken back, so each stream needs a turn to ask.
//
// A turn is early if it is given before the update has begun to arrive. That costs the client no
// wait, but is wasted while the client trains. So early turns take half of the memory at most.
// There is always one, since an answer that is too small to notice must be read too. Thread-safe.
class ReadLimiter {
 public:
  // Held until the message has been freed. It must not outlive the limiter.
  using Turn = std::shared_ptr<void>;

  // Its functions are called on the limiter's thread.
  struct Request {
    std::optional<size_t> bytes;  // Nothing if the client chooses the tensors.
    std::function<bool()> is_arriving;
    std::function<void(Turn)> on_turn;
    std::weak_ptr<void> stream;  // The request lapses with it.
    TimePoint since = Clock::now();
  };

  // However large the messages, there are two turns, so that no one client holds up the others.
  explicit ReadLimiter(size_t bytes) : capacity_(bytes) {}

  // Whether so many streams could all have an early turn at once.
  bool HasRoomForAll(size_t streams, size_t bytes_each) const {
    return streams * bytes_each <= capacity_ / 2;
  }

  // An early turn, or null.
  Turn TryTake(const Request& request);

  void Wait(Request request);

  // Whether an update that has begun to arrive is waiting for a turn.
  bool IsContested() const;

 private:
  void Admit();

  Turn TryTake(const Request& request, bool is_early);

  const size_t capacity_;

  mutable std::mutex mutex_;  // Guards these five.
  std::list<Request> waiting_;
  size_t bytes_ = 0;
  size_t early_bytes_ = 0;
  size_t turns_ = 0;
  bool is_contested_ = false;

  Ticker ticker_{std::chrono::milliseconds(20), [this] { Admit(); }};
};

}  // namespace fedagg::flower
