#pragma once

#include <sys/types.h>

#include <cstdint>
#include <optional>

namespace fedagg {

// What the system has counted on one TCP connection.
struct Traffic {
  uint64_t received = 0;
  uint64_t delivered = 0;   // Sent, and acknowledged by the peer.
  bool has_unread = false;  // Some of what was received still waits for this process.
};

// A socket that another owner may close at any time, after which its number may be another file's.
// It takes no descriptor, and never acts on the wrong file. Thread-safe.
class BorrowedSocket {
 public:
  explicit BorrowedSocket(int descriptor);

  // Nothing once it is closed.
  std::optional<Traffic> ReadTraffic() const;

  // Ends the connection. The owner sees that, and closes the socket.
  void Shutdown() const;

  // The same, but the peer gets a reset. One that is blocked in a write would otherwise wait
  // minutes.
  void Reset() const;

 private:
  bool IsAt(int descriptor) const;

  int descriptor_;
  dev_t device_ = 0;
  ino_t inode_ = 0;
};

}  // namespace fedagg
