#pragma once

#include <grpcpp/support/byte_buffer.h>

#include "proto/flower/transport.pb.h"
#include "server/transport/channel.h"

namespace fedagg::flower {

// The Encoder of Flower's channels.
Encoding Encode(const GlobalModel& model);

grpc::ByteBuffer Serialize(const flwr::proto::ServerMessage& message);

// The messages of all clients share the slices that hold the model. Those slices keep the model
// alive.
grpc::ByteBuffer Serialize(const Task& task);

}  // namespace fedagg::flower
