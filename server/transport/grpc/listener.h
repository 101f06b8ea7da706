#pragma once

#include <memory>

#include "core/base/address.h"
#include "core/base/clock.h"
#include "proto/flower/limits.h"
#include "server/runtime/transport.h"

namespace fedagg {

struct ListenOptions {
  Address address{"127.0.0.1", 8080};  // Port 0 takes a free one.
  size_t max_message_bytes = flower::kMaxMessageBytes;
  // A peer is pinged this often, and dropped after twice as long without an answer. gRPC answers
  // pings itself, so a client may train for any length of time.
  Duration keepalive = std::chrono::minutes(1);
};

// The gRPC server, with a service for each protocol. Destroying it ends every connection, after
// which the sink hears no more.
class Listener {
 public:
  static Result<std::unique_ptr<Listener>> Start(const ListenOptions& options, TransportSink& sink);

  virtual ~Listener() = default;

  // With the port that was really taken.
  virtual const Address& address() const = 0;
};

}  // namespace fedagg
