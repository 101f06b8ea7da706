#pragma once

#include <optional>
#include <string>

#include "proto/native/frame.h"
#include "server/transport/traffic.h"

namespace fedagg::native {

// Says what a client should do when its stream ends: exit, reconnect, or give up with an error.
enum class CloseReason { kDone, kReconnect, kRefused };

// The server's end of one stream of the native protocol. No method may block or call back into
// the session, and each may be called after the stream has ended.
class ServerStream {
 public:
  virtual ~ServerStream() = default;

  // The session does not write again until the stream has called Session::OnWritten.
  virtual void Write(ServerFrame frame) = 0;
  virtual void End(CloseReason close_reason, const std::string& reason) = 0;

  // Returns the byte counters of the stream's connection, if the stream has one to itself.
  virtual std::optional<Traffic> ReadTraffic() const { return std::nullopt; }
};

}  // namespace fedagg::native
