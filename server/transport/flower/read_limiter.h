#pragma once

#include <condition_variable>
#include <functional>
#include <list>
#include <memory>
#include <mutex>
#include <optional>
#include <thread>

#include "core/base/clock.h"

namespace fedagg::flower {

// Keeps Flower's updates within their share of the memory budget. Once the server starts a read,
// gRPC buffers the whole message, and the read cannot be cancelled. So a stream needs a permit to
// start a read. Thread-safe.
//
// A permit is speculative if it is given before the update has begun to arrive. That saves the
// client a wait, but the memory is unused while the client trains. So speculative permits take at
// most half of the memory. One speculative permit is allowed whatever its size, because the
// socket's byte counters do not show a very small answer, which must be read too.
//
// If clients need little time for a fit, their messages arrive together, and would all be in memory
// at once. So for two seconds after a download, large messages take turns even if the budget has
// space for them all. After that time only the budget counts, so a slow client delays no other.
class ReadLimiter {
 public:
  // Hold it until the message has been freed. It must not outlive the limiter.
  using Permit = std::shared_ptr<void>;

  // A request for a permit. Its functions are called on the limiter's thread.
  struct Request {
    std::optional<size_t> bytes;  // Nothing if the client chooses the tensors.
    std::function<bool()> is_arriving;
    std::function<void(Permit)> on_permit;
    std::weak_ptr<void> stream;  // The request is dropped when this expires.
    TimePoint since = Clock::now();
  };

  // Two permits are allowed however large the messages are, so that one client cannot block all
  // others.
  explicit ReadLimiter(size_t bytes) : capacity_(bytes) {}

  // Whether that many streams could all hold a speculative permit at once.
  bool HasMemoryForAll(size_t streams, size_t bytes_each) const;

  // Returns a speculative permit, or null if none is available.
  Permit TryAcquire(const Request& request);

  // Queues the request. Updates that have begun to arrive get their permits first.
  void Enqueue(Request request);

  // Whether an update that has begun to arrive is waiting for a permit.
  bool IsContested() const;

 private:
  void Serve(const std::stop_token& stop);
  void GrantWaiting();

  // Whether the request must wait for its turn, although the budget may have space for it.
  bool AwaitsTurn(const Request& request, bool is_speculative) const;
  Permit TryAcquire(const Request& request, bool is_speculative);

  const size_t capacity_;

  mutable std::mutex mutex_;  // Guards the next five members.
  std::list<Request> waiting_;
  size_t bytes_ = 0;
  size_t speculative_bytes_ = 0;
  size_t permits_ = 0;
  bool is_contested_ = false;

  std::condition_variable_any enqueued_;
  std::jthread thread_{[this](const std::stop_token& stop) { Serve(stop); }};
};

}  // namespace fedagg::flower
