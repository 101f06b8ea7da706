#pragma once

#include <optional>

#include "core/base/rope.h"
#include "proto/flower/transport.pb.h"
#include "server/transport/channel.h"

// Converts the runtime's tasks to Flower's messages, and Flower's messages to replies.
namespace fedagg::flower {

// The result has no model, because the model is encoded once for all clients.
flwr::proto::ServerMessage ToMessage(const Task& task);

// The message that tells a client to exit.
flwr::proto::ServerMessage StopMessage();

// Decodes a message as the answer to `task`. If the message is invalid, the reply's answer is an
// error. Returns nothing if the message answers another kind of task. This may wait for an update
// slot, and that wait is counted from `since`.
std::optional<Reply> ToReply(Rope bytes, const Task& task, size_t max_message_bytes,
                             TimePoint since = Clock::now());

}  // namespace fedagg::flower
