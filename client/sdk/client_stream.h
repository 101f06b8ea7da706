#pragma once

#include <functional>
#include <memory>
#include <string>

#include "core/tensor/model.h"
#include "proto/native/federation.pb.h"

namespace fedagg::sdk {

struct Hangup {
  enum class Kind {
    kPassing,
    kUnanswered,  // The same, with a better reason than that we gave up waiting.
    kMismatch,    // Such as of TLS. If the client had joined, the server changed, and may change
                  // back.
    kRefusal,
  };

  std::string reason;
  Kind kind = Kind::kPassing;
  bool made_no_progress = false;  // The line got no task done, so the next should be in no hurry.
};

// The client's end of one stream. One thread may read while another writes and a third cancels.
class ClientStream {
 public:
  virtual ~ClientStream() = default;

  // These block, and are false once the stream has ended. A write comes first, and connects.
  virtual bool Write(const v1::ClientMessage& message) = 0;
  virtual bool Read(v1::ServerMessage& message) = 0;

  // Comes before the write of an answer with tensors, for a line that carries those by itself.
  virtual void AttachModel(const std::shared_ptr<const Model>& /*model*/) {}

  virtual void Cancel() = 0;

  // The last call, once a read has failed.
  virtual Hangup Finish() = 0;
};

// Does not block.
using Dialer = std::function<std::unique_ptr<ClientStream>()>;

}  // namespace fedagg::sdk
