#pragma once

#include <functional>
#include <list>
#include <memory>
#include <mutex>

#include "core/base/ticker.h"

namespace fedagg::flower {

// Keeps Flower's updates within their share of the memory budget. gRPC gathers a message whole once
// we ask to read it, and the asking cannot be taken back, so each stream waits here for its turn.
//
// A turn must not be wasted on a client that is still training. So turns go to those whose update
// has begun to arrive, and just one to any other: an answer too small to notice must be read too.
class Turnstile {
 public:
  // Held until the message has been freed. It must not outlive the turnstile.
  using Turn = std::shared_ptr<void>;

  struct Request {
    size_t bytes;
    std::function<bool()> is_arriving;
    std::function<void(Turn)> on_turn;  // Called on the turnstile's thread.
    std::weak_ptr<void> stream;         // The request lapses with it.
  };

  // However large the messages, there are two turns, so that no one client holds up the others.
  explicit Turnstile(size_t bytes) : capacity_(bytes) {}

  void Wait(Request request);

 private:
  void Admit();

  const size_t capacity_;

  std::mutex mutex_;  // Guards these four.
  std::list<Request> waiting_;
  size_t bytes_ = 0;
  size_t turns_ = 0;
  bool has_blind_turn_ = false;

  Ticker ticker_{std::chrono::milliseconds(20), [this] { Admit(); }};
};

}  // namespace fedagg::flower
