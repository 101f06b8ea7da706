#pragma once

#include <memory>
#include <mutex>

#include <grpcpp/support/byte_buffer.h>

#include "proto/flower/tensors.h"
#include "proto/flower/transport.pb.h"
#include "server/runtime/transport.h"

namespace fedagg::flower {

grpc::ByteBuffer Serialize(const flwr::proto::ServerMessage& message);

// Encodes each global model once, as slices that all clients' messages share. Thread-safe.
class InstructionEncoder {
 public:
  grpc::ByteBuffer Encode(const Instruction& instruction);

 private:
  std::mutex mutex_;
  // Guarded by mutex_. The slices own it, and through it the model, while gRPC is sending them.
  std::weak_ptr<const EncodedModel> latest_;
};

}  // namespace fedagg::flower
