#pragma once

#include <string>

#include "proto/native/frame.h"

namespace fedagg::native {

// Says what a client should do when its stream ends: exit, reconnect, or give up with an error.
enum class CloseReason { kDone, kReconnect, kRefused };

// The server's end of one stream of the native protocol. Neither method may block or call back into
// the session, and either may be called after the stream has ended.
class ServerStream {
 public:
  virtual ~ServerStream() = default;

  // The session does not write again until the stream has called Session::OnWritten.
  virtual void Write(ServerFrame frame) = 0;
  virtual void End(CloseReason close_reason, const std::string& reason) = 0;
};

}  // namespace fedagg::native
