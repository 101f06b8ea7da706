#pragma once

#include <string>
#include <vector>

#include "core/base/result.h"
#include "core/base/rope.h"
#include "proto/flower/transport.pb.h"

// Whole messages, with their tensors kept apart so that they are never copied into Protobuf
// objects.
namespace fedagg::flower {

struct ReceivedMessage {
  flwr::proto::ClientMessage envelope;  // Everything but the tensors.
  std::vector<Rope> tensors;            // Views of the bytes that were parsed.
};

Result<ReceivedMessage> ParseClientMessage(Rope bytes);

// A fit or evaluate `instruction` that lacks its parameters, serialised so that an encoded
// `Parameters` of `parameters_size` bytes completes it.
std::string SerializeUpToParameters(const flwr::proto::ServerMessage& instruction,
                                    size_t parameters_size);

}  // namespace fedagg::flower
