#pragma once

#include "proto/fleet/incoming.h"
#include "server/transport/channel.h"

// Turns Flower's messages into replies. For the SDK, python/fedagg/flower/_records.py does the
// same.
namespace fedagg::supernode {

// The most bytes that a node may upload in answer to this task.
uint64_t MaxReplyBytes(const Task& task);

// The result has only the type of an exception, because its text may quote the site's data.
Answer ToAnswer(const fleet::Failure& failure);

// May wait for memory, as UploadSink::Reserve does with `since`.
Reply ToReply(const Task& task, const std::string& message_id,
              const fleet::ReceivedObjects& objects, TimePoint since);

}  // namespace fedagg::supernode
