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
#include "server/transport/tcp/borrowed_socket.h"
#include "server/transport/tcp/protocol.h"

namespace fedagg {

// A stranger is a connection that has no authenticated stream. docs/security.md states the limits
// on strangers.
inline constexpr size_t kMaxStrangerBytes = size_t{128} << 10;

struct AcceptorLimits {
  Protocol protocol = Protocol::kGrpc;
  bool tls = false;
  size_t max_connections = 0;  // This includes strangers. Each connection takes one descriptor.
  size_t max_handshakes = 0;  // How many strangers the library may have at once. Each takes memory.
  Duration stranger_timeout{};
};

// Accepts TCP connections and hands them over to a protocol's library. Such a library limits
// neither the number of connections nor what they may send before they authenticate. The acceptor
// counts the bytes of each connection, and can end any connection. A connection is identified by
// `peer`, its remote address and port. Thread-safe.
class ConnectionAcceptor {
 public:
  // A connection is not a stranger while it has a guard. A guard must not outlive the acceptor.
  using AuthenticatedGuard = std::shared_ptr<void>;

  // Takes ownership of `socket`, a connection whose first byte fits the server's protocol.
  // `listening` is the socket that accepted the connection, and the acceptor still owns it.
  using HandOver = std::function<void(int listening, int socket)>;

  ConnectionAcceptor(ListeningSockets listening, AcceptorLimits limits);

  // Starts the acceptor's thread, which calls `hand_over`.
  void Start(HandOver hand_over);
  // Frees the port. Open connections are not affected.
  void StopListening();

  // Call when a stream has authenticated, and keep the guard until the stream ends. Returns null if
  // the connection is gone.
  AuthenticatedGuard MarkAuthenticated(const std::string& peer);

  // Returns nothing if the connection is closed, or if `peer` matches two connections. Two match
  // when one remote port connects to two of the server's addresses.
  std::optional<Traffic> TrafficOf(const std::string& peer) const;

  // Whether the connection has ever carried several clients at once, as a proxy's connection may.
  bool IsShared(const std::string& peer) const;

  void Disconnect(const std::string& peer) const;
  void DisconnectAll() const;

  // Logs why a peer was rejected. The number of lines per minute is limited.
  void LogRejection(std::string_view peer, std::string_view reason);

  const AcceptorLimits& limits() const { return limits_; }

 private:
  // A connection is silent until its first byte arrives. It is then queued until the library has
  // fewer than `max_handshakes` strangers.
  enum class Stage { kSilent, kQueued, kHandedOver };

  struct TrackedSocket {
    Descriptor owned;  // Valid until the connection is handed over.
    BorrowedSocket socket;
    int listening = -1;
    Stage stage = Stage::kSilent;
    size_t guards = 0;
    bool is_shared = false;
    bool is_ambiguous = false;  // An older connection from the same address was still open.
  };
  struct Stranger {
    const TrackedSocket* connection;
    TimePoint since;
    uint64_t bytes_before = 0;  // Not zero if the connection was authenticated earlier.
  };

  void Serve(const std::stop_token& stop);

  // These need mutex_.
  void Accept(const Descriptor& listening);
  void CheckProtocolAndQueue(const std::string& peer);
  void HandOverQueued(size_t handshakes);
  // Evicts the strangers that are over a limit. Returns how many of the remaining strangers have
  // been handed over.
  size_t CheckStrangers();
  // Lists the strangers at `stage` that a newer one may evict. Evict from the end of the list.
  std::vector<std::string> EvictionCandidates(Stage stage) const;
  bool EvictOne(std::vector<std::string>& candidates);
  void Evict(const std::string& peer, std::string_view reason);
  void Untrack(const std::string& peer);
  // Whether there is a stranger or a connection that waits to be accepted. No event reports that a
  // stranger has passed a limit, or that a waiting connection now fits.
  bool NeedsPolling() const;

  ListeningSockets listening_;
  const AcceptorLimits limits_;
  const Descriptor epoll_;
  const Descriptor wakeup_;  // Each write to this eventfd wakes the thread.
  HandOver hand_over_;

  mutable std::mutex mutex_;  // Guards the next five members.
  std::map<std::string, std::shared_ptr<TrackedSocket>> connections_;
  std::map<int, std::string> silent_;  // The peer of each silent connection, by its descriptor.
  std::deque<std::string> queued_;
  std::map<std::string, Stranger> strangers_;
  TimePoint last_joined_;

  std::mutex log_mutex_;  // Guards the next two members.
  TimePoint log_period_end_;
  size_t rejections_ = 0;

  std::jthread thread_;
};

}  // namespace fedagg
