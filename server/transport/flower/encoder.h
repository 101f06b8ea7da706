#pragma once

#include <grpcpp/support/byte_buffer.h>

#include "proto/flower/transport.pb.h"
#include "server/transport/channel.h"

namespace fedagg::flower {

Encoding Encode(const GlobalModel& model);

grpc::ByteBuffer Serialize(const flwr::proto::ServerMessage& message);

// The slices of its model are shared by all clients' messages, and keep it alive.
grpc::ByteBuffer Serialize(const Task& instruction);

}  // namespace fedagg::flower
