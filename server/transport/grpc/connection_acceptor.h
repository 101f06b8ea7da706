#pragma once

#include <deque>
#include <functional>
#include <map>
#include <memory>
#include <mutex>
#include <optional>
#include <string>
#include <thread>
#include <vector>

#include "core/base/clock.h"
#include "core/net/listening_sockets.h"
#include "server/transport/grpc/borrowed_socket.h"

namespace fedagg {

// A stranger is a connection that has no authenticated stream. docs/security.md states its limits.
inline constexpr size_t kMaxStrangerBytes = size_t{128} << 10;

struct AcceptorLimits {
  bool tls = false;
  size_t max_connections = 0;  // Strangers included. Each takes one descriptor.
  size_t max_handshakes = 0;   // Strangers that gRPC has at once. Each takes memory.
  Duration stranger_timeout{};
};

// Accepts connections for gRPC, which has no limits of its own on how many there are or what they
// may send before they have said who they are. It counts each one's bytes, and can cut it.
// Thread-safe.
class ConnectionAcceptor {
 public:
  // While one exists its connection is no stranger. It must not outlive the door.
  using Pass = std::shared_ptr<void>;

  // Takes `socket`, a connection that has begun to speak the right protocol. `listening`, which
  // accepted it, stays the door's.
  using HandOver = std::function<void(int listening, int socket)>;

  ConnectionAcceptor(ListeningSockets port, AcceptorLimits policy);

  void Open(HandOver hand_over);
  // Frees the port. Connections are left as they are.
  void Shut();

  Pass Admit(const std::string& peer);

  // Nothing if the connection is closed, or if `peer` may mean either of two. That happens when one
  // port dials two of the server's addresses.
  std::optional<Traffic> TrafficOf(const std::string& peer) const;

  // Whether the connection has ever carried several clients at once, as a proxy's may.
  bool IsShared(const std::string& peer) const;

  void Disconnect(const std::string& peer) const;

  // Logs why a peer was turned away, unless so many have been that the log would be flooded.
  void Complain(std::string_view peer, std::string_view reason);

  const AcceptorLimits& policy() const { return policy_; }

 private:
  // A connection is silent until its first byte, and then queued until gRPC may have one more.
  enum class Stage { kSilent, kQueued, kHandedOver };

  struct TrackedSocket {
    Descriptor own;  // Until it is handed over.
    BorrowedSocket socket;
    int listening = -1;
    Stage stage = Stage::kSilent;
    size_t passes = 0;
    bool is_shared = false;
    bool is_ambiguous = false;  // An older connection from its address was still open.
  };
  struct Stranger {
    const TrackedSocket* visitor;
    TimePoint since;
    uint64_t bytes_before = 0;  // Not zero if it was a client before.
  };

  void Serve(const std::stop_token& stop);

  // These need mutex_.
  void Accept(const Descriptor& listening);
  void Greet(const std::string& peer);
  void HandOverQueued(size_t handshakes);
  // Cuts those that are past a limit, and returns how many of the rest gRPC has.
  size_t CheckStrangers();
  // The strangers at that stage that may give way to a newer one. The last goes first.
  std::vector<std::string> Evictable(Stage stage) const;
  bool EvictOne(std::vector<std::string>& evictable);
  void Cut(const std::string& peer, std::string_view reason);
  void Forget(const std::string& peer);

  ListeningSockets port_;
  const AcceptorLimits policy_;
  const Descriptor events_;
  HandOver hand_over_;

  mutable std::mutex mutex_;  // Guards these five.
  std::map<std::string, std::shared_ptr<TrackedSocket>> visitors_;
  std::map<int, std::string> silent_;  // By descriptor.
  std::deque<std::string> queued_;
  std::map<std::string, Stranger> strangers_;
  TimePoint last_joined_;

  std::mutex log_mutex_;  // Guards these two.
  TimePoint log_period_;
  size_t complaints_ = 0;

  std::jthread thread_;
};

}  // namespace fedagg
