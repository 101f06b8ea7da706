#pragma once

#include <functional>
#include <memory>
#include <string>

#include "core/tensor/model.h"
#include "proto/native/frame.h"

namespace fedagg::sdk {

// Why a stream ended.
struct StreamEnd {
  enum class Kind {
    // The cause may go away, so the client reconnects.
    kTransient,
    // Like the above, but nobody answered. The reason says more than the caller's own timeout does.
    kUnanswered,
    // The two sides are configured differently, for example for TLS. This is final only if the
    // client never joined. Otherwise the server has changed, and it may change back.
    kMismatch,
    // The client must not reconnect.
    kRefusal,
  };

  std::string reason;
  Kind kind = Kind::kTransient;

  // True if the stream did no useful work. The delay before the next attempt is then not reset.
  bool made_no_progress = false;
};

// The client's end of one stream to the server. One thread may read while a second thread writes
// and a third cancels.
class ClientStream {
 public:
  virtual ~ClientStream() = default;

  // Write and Read block, and return false once the stream has ended. The first call must be a
  // Write, which opens the connection.
  virtual bool Write(const native::ClientFrame& frame) = 0;
  virtual bool Read(native::ServerFrame& frame) = 0;

  // Called before the Write of an answer that has tensors. It is for a stream that uploads the
  // model by itself, not in chunks.
  virtual void AttachModel(const std::shared_ptr<const Model>& /*model*/) {}

  // Ends the stream, so that a blocked Read or Write returns.
  virtual void Cancel() = 0;

  // Returns why the stream ended. Call this last, after a Read has failed.
  virtual StreamEnd Finish() = 0;
};

// Makes a new stream that is not yet connected. It does not block.
using Dialer = std::function<std::unique_ptr<ClientStream>()>;

}  // namespace fedagg::sdk
