#pragma once

#include <sys/types.h>

#include <optional>

#include "server/transport/traffic.h"

namespace fedagg {

// Refers to a socket that its owner may close at any time, after which the descriptor's number may
// belong to another file. This class holds no descriptor, and never acts on the wrong file.
// Thread-safe.
class BorrowedSocket {
 public:
  // With kReset the peer gets a TCP reset. Without a reset, a peer that is blocked in a write would
  // wait for minutes.
  enum class Mode { kGraceful, kReset };

  explicit BorrowedSocket(int descriptor);

  // Returns nothing once the socket is closed.
  std::optional<Traffic> ReadTraffic() const;

  // Ends the connection. The owner notices that, and closes the socket.
  void Shutdown(Mode mode) const;

 private:
  bool IsAt(int descriptor) const;

  int descriptor_;
  dev_t device_ = 0;
  ino_t inode_ = 0;
};

}  // namespace fedagg
