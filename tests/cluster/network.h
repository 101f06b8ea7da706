#pragma once

#include <functional>
#include <memory>
#include <shared_mutex>

#include "client/sdk/client_stream.h"
#include "server/transport/native/session_manager.h"

namespace fedagg {

enum class MessageAction { kDeliver, kDrop, kDisconnect };

// Functions that see each message of one client, and may change it, drop it or break the stream.
// Either function may be empty.
struct Interceptor {
  std::function<MessageAction(v1::ClientMessage&)> up;
  std::function<MessageAction(v1::ServerMessage&)> down;
};

// Carries the native protocol's streams inside one process, without gRPC. ThreadSanitizer then sees
// every exchange between threads, and a test can damage any message.
class Network {
 public:
  // Connects the network to a server, or to no server if `sessions` is null. It returns once no
  // client can reach the previous server through the network.
  void SetServer(native::SessionManager* sessions);

  // The network must outlive the streams that the dialer opens.
  sdk::Dialer DialerWith(Interceptor interceptor);

 private:
  class ServerEnd;
  class ClientStream;

  std::shared_mutex mutex_;
  native::SessionManager* sessions_ = nullptr;  // Guarded by mutex_.
};

}  // namespace fedagg
