#pragma once

#include <cstdint>
#include <functional>
#include <optional>
#include <stop_token>

#include "core/concurrency/blocking_queue.h"
#include "core/net/mqtt/connection.h"
#include "proto/mqtt/topics.h"

namespace fedagg::mqtt {

// Keeps two servers from using one run id at one broker. A server that is starting publishes its
// start time on the servers' topic. A server that is already serving answers with its own start
// time, and the newer server then fails to start.
//
// Wait runs on the thread that starts the transport. The other methods run on the loop.
class DuplicateServerCheck {
 public:
  // `started` identifies this server.
  DuplicateServerCheck(Topics topics, uint64_t started, std::function<void(Message)> publish);

  // Publishes this server's start time.
  void AnnounceServer();

  // Handles a message on the servers' topic. `is_serving` is true once this server has started.
  void OnMessage(const Message& message, bool is_serving);

  // Makes Wait return this error, because the broker cannot be used.
  void Abort(const Error& error) { results_.Post(error); }

  // Waits until the broker delivers this server's own announcement, and then briefly for an answer
  // from another server. Returns nothing if `stop` is requested before any message arrives.
  std::optional<Status> Wait(const std::stop_token& stop);

 private:
  const Topics topics_;
  const uint64_t started_;
  const std::function<void(Message)> publish_;
  BlockingQueue<Status> results_;  // Success for this server's own announcement, or else an error.
  uint64_t last_duplicate_ = 0;    // The start time of the server that was last answered.
};

}  // namespace fedagg::mqtt
