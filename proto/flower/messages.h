#pragma once

#include <string>
#include <vector>

#include "core/base/result.h"
#include "core/base/rope.h"
#include "proto/flower/transport.pb.h"

// Parses and serialises Flower's messages. The tensors are kept separate, so that they are never
// copied into Protobuf objects.
namespace fedagg::flower {

struct ReceivedMessage {
  flwr::proto::ClientMessage envelope;  // Everything but the tensors.
  std::vector<Rope> tensors;            // Views of the bytes that were parsed.
};

Result<ReceivedMessage> ParseClientMessage(Rope bytes);

// Serialises a fit or evaluate `instruction` that has no parameters. The result becomes a complete
// message when an encoded `Parameters` of `parameters_size` bytes is appended.
std::string SerializeUpToParameters(const flwr::proto::ServerMessage& instruction,
                                    size_t parameters_size);

}  // namespace fedagg::flower
