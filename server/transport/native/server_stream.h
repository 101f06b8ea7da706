#pragma once

#include <string>

#include "proto/native/federation.pb.h"

namespace fedagg::native {

// What a client is to make of a stream's end.
enum class CloseReason { kDone, kDialAgain, kRefused };

// The server's end of one stream. Neither call blocks or calls back, and either may come after the
// stream has gone.
class ServerStream {
 public:
  virtual ~ServerStream() = default;

  // The next comes only after Session::OnWritten.
  virtual void Write(v1::ServerMessage message) = 0;
  virtual void End(CloseReason ending, const std::string& reason) = 0;
};

}  // namespace fedagg::native
