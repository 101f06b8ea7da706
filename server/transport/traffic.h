#pragma once

#include <cstdint>

namespace fedagg {

// The kernel's byte counters for one TCP connection.
struct Traffic {
  uint64_t received = 0;
  uint64_t delivered = 0;   // Sent, and acknowledged by the peer.
  bool has_unread = false;  // This process has not yet read all the bytes that were received.
};

// Fewer bytes than this do not count as progress. It is half of HTTP/2's initial window, which a
// client may send without a read by the server, and far more than pings take.
inline constexpr uint64_t kProgressBytes = uint64_t{32} << 10;

}  // namespace fedagg
