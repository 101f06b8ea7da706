#include "server/transport/mqtt/duplicate_server_check.h"

#include <utility>

#include "core/log/log.h"
#include "proto/mqtt/envelope.h"

namespace fedagg::mqtt {
namespace {

constexpr Duration kDuplicateAnswerTimeout = std::chrono::milliseconds(300);

}  // namespace

DuplicateServerCheck::DuplicateServerCheck(Topics topics, uint64_t started,
                                           std::function<void(Message)> publish)
    : topics_(std::move(topics)), started_(started), publish_(std::move(publish)) {}

void DuplicateServerCheck::AnnounceServer() {
  v1::Down down;
  down.set_started(started_);
  publish_({topics_.AmongServers(), ToJson(down)});
}

void DuplicateServerCheck::OnMessage(const Message& message, bool is_serving) {
  v1::Down down;
  if (message.retained || !FromJson(message.payload, down)) return;
  const bool is_own = down.started() == started_;
  if (!is_serving) {
    results_.Post(
        is_own ? Status()
               : Fail("another server has the --run-id '{}' at this broker", topics_.run_id()));
  } else if (!is_own && std::exchange(last_duplicate_, down.started()) != down.started()) {
    LogWarning("another server has tried the same --run-id");
    AnnounceServer();
  }
}

std::optional<Status> DuplicateServerCheck::Wait(const std::stop_token& stop) {
  std::optional<Status> first = results_.Take(stop);
  if (!first || !first->ok()) return first;
  return results_.Take(Clock::now() + kDuplicateAnswerTimeout).value_or(Status());
}

}  // namespace fedagg::mqtt
