#pragma once

#include <optional>

#include "proto/flower/limits.h"
#include "server/auth/authenticator.h"
#include "server/config/memory_budget.h"
#include "server/transport/tcp/connection_acceptor.h"

namespace grpc {
class Service;
}  // namespace grpc

namespace fedagg {

struct StreamLimits {
  size_t max_message_bytes = flower::kMaxMessageBytes;
  Duration stall_timeout = std::chrono::seconds(30);
  // The stall timeout of a Flower transfer that keeps no other client waiting. It is longer,
  // because Flower's clients cannot reconnect.
  Duration flower_stall_timeout = std::chrono::minutes(3);
  Duration round_timeout = std::chrono::hours(1);
  std::optional<MemoryBudget> budget;
};

// What the gRPC transport gives to the service of each protocol.
struct ServiceContext {
  TransportSink& sink;
  Authenticator& authenticator;
  ConnectionAcceptor& acceptor;
  StreamLimits limits;
};

}  // namespace fedagg
