#pragma once

#include <functional>
#include <memory>
#include <shared_mutex>

#include "client/sdk/client_stream.h"
#include "server/transport/native/session_manager.h"

namespace fedagg {

enum class Fate { kDeliver, kLose, kCut };

// Sees each message of one client on its way, and may change it. Either may be empty.
struct Meddler {
  std::function<Fate(v1::ClientMessage&)> up;
  std::function<Fate(v1::ServerMessage&)> down;
};

// The native protocol's streams within one process, with no gRPC, so that ThreadSanitizer sees
// every hand-over and a test can spoil any message.
class Network {
 public:
  // Null while no server is up. It returns once the last one hears no more.
  void Plug(native::SessionManager* sessions);

  // The network must outlive the dialer's lines.
  sdk::Dialer DialerWith(Meddler meddler);

 private:
  class Wire;
  class ClientStream;

  std::shared_mutex mutex_;
  native::SessionManager* sessions_ = nullptr;  // Guarded by mutex_.
};

}  // namespace fedagg
