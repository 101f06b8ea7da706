#pragma once

#include <optional>
#include <string>

#include "proto/flower/limits.h"
#include "server/auth/authenticator.h"
#include "server/config/memory_budget.h"
#include "server/transport/grpc/connection_acceptor.h"

namespace grpc {
class CallbackServerContext;
class Service;
}  // namespace grpc

namespace fedagg {

struct StreamLimits {
  size_t max_message_bytes = flower::kMaxMessageBytes;
  Duration stall_timeout = std::chrono::seconds(30);
  // For a transfer that holds up nobody else. It is longer, since Flower's clients cannot come
  // back.
  Duration flower_stall_timeout = std::chrono::minutes(3);
  Duration round_timeout = std::chrono::hours(1);
  std::optional<MemoryBudget> budget;
};

// What each protocol's service needs of the server.
struct StreamAdmission {
  TransportSink& sink;
  Authenticator& gate;
  ConnectionAcceptor& door;
  StreamLimits limits;
};

struct CallInfo {
  std::string peer;         // As the door writes it.
  Credentials credentials;  // Less the token, which each protocol carries in its own way.
};

CallInfo CallerOf(const grpc::CallbackServerContext& context);

}  // namespace fedagg
