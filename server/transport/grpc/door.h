#pragma once

#include <functional>
#include <map>
#include <memory>
#include <mutex>
#include <string>
#include <thread>

#include "core/base/clock.h"
#include "server/access/port.h"

namespace fedagg {

// A stranger is a connection that has no authenticated stream. docs/security.md states these.
inline constexpr size_t kMaxStrangers = 256;
inline constexpr size_t kMaxStrangerBytes = size_t{128} << 10;

struct DoorPolicy {
  bool tls = false;
  size_t max_connections = 0;  // Strangers apart.
  Duration stranger_timeout{};
};

// Accepts connections for gRPC, which has no limits of its own on how many there are or what they
// may send before they have said who they are. It keeps a descriptor of each, to count its bytes
// and to cut it. Thread-safe.
class Door {
 public:
  // While one exists its connection is no stranger. It must not outlive the door.
  using Pass = std::shared_ptr<void>;

  // Takes `socket`, a connection that has begun to speak the right protocol. `listening`, which
  // accepted it, stays the door's.
  using HandOver = std::function<void(int listening, int socket)>;

  Door(Port port, DoorPolicy policy);

  void Open(HandOver hand_over);
  // Frees the port. Connections are left as they are.
  void Shut();

  Pass Admit(const std::string& peer);

  // All that has come over the connection; zero if that is not known.
  uint64_t BytesFrom(const std::string& peer) const;

  // Logs why a peer was turned away, unless so many have been that the log would be flooded.
  void Complain(std::string_view peer, std::string_view reason);

 private:
  struct Visitor {
    Descriptor socket;
    int listening = -1;
    bool handed_over = false;
    size_t passes = 0;
  };
  struct Probation {
    TimePoint since;
    uint64_t bytes_before = 0;
  };

  void Serve(const std::stop_token& stop);

  // These need mutex_.
  bool MakeRoom(TimePoint now);
  void Accept(const Descriptor& listening);
  void Greet(const std::string& peer);
  void CheckStrangers(TimePoint now);
  void Cut(const std::string& peer, std::string_view reason);
  void Forget(const std::string& peer);

  Port port_;
  const DoorPolicy policy_;
  const Descriptor events_;
  HandOver hand_over_;

  mutable std::mutex mutex_;  // Guards these three.
  std::map<std::string, std::shared_ptr<Visitor>> visitors_;
  std::map<int, std::string> peers_;  // By descriptor.
  std::map<std::string, Probation> strangers_;

  std::mutex log_mutex_;  // Guards these two.
  TimePoint log_period_;
  size_t complaints_ = 0;

  std::jthread thread_;
};

}  // namespace fedagg
