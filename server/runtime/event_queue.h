#pragma once

#include <memory>

#include "core/concurrency/blocking_queue.h"
#include "server/aggregation/published_model.h"
#include "server/transport/channel.h"

namespace fedagg {

// An event for the coordinator, with the things that came with it and that the coordinator must not
// see.
struct QueuedEvent {
  Event event = event::TimePassed{};
  Update update;                           // With event::Replied.
  std::shared_ptr<ClientChannel> channel;  // With event::Joined.
  PublishedModel committed;                // With event::ModelCommitted.
  UploadTarget target;                     // With event::ModelCommitted: for that model's updates.
};

// Any thread posts to it, and the event loop takes from it.
using EventQueue = BlockingQueue<QueuedEvent>;

}  // namespace fedagg
