#pragma once

#include <optional>

#include "core/base/rope.h"
#include "proto/flower/transport.pb.h"
#include "server/transport/channel.h"

// Between the runtime's instructions and replies, and Flower's messages.
namespace fedagg::flower {

// Without the model, which is encoded once for all clients.
flwr::proto::ServerMessage ToMessage(const Task& instruction);

flwr::proto::ServerMessage StopMessage();

// What a message is worth as the answer to `asked`. Whatever is wrong with it is in the answer.
// Nothing if it answers another kind of task. An update may wait for room, as it has `since`.
std::optional<Reply> ToReply(Rope bytes, const Task& asked, size_t max_message_bytes,
                             TimePoint since = Clock::now());

}  // namespace fedagg::flower
