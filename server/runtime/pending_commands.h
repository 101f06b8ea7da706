#pragma once

#include <condition_variable>
#include <map>
#include <mutex>
#include <optional>
#include <utility>

#include "server/coordinator/messages.h"

namespace fedagg {

// Lets a thread that has given a command wait for the result. Thread-safe.
class PendingCommands {
 public:
  CommandId Open() {
    const std::lock_guard lock(mutex_);
    return CommandId{++last_id_};
  }

  void Answer(CommandId id, Result<CommandResult> answer) {
    const std::lock_guard lock(mutex_);
    answers_.emplace(id, std::move(answer));
    changed_.notify_all();
  }

  // Ends every wait, including later waits. Only the first call has an effect.
  void Close(Status outcome) {
    const std::lock_guard lock(mutex_);
    if (!outcome_) outcome_ = std::move(outcome);
    changed_.notify_all();
  }

  Result<CommandResult> Await(CommandId id) {
    std::unique_lock lock(mutex_);
    changed_.wait(lock, [&] { return outcome_ || answers_.contains(id); });
    auto entry = answers_.extract(id);
    return entry ? std::move(entry.mapped()) : Fail("the run is over");
  }

  Status AwaitClose() {
    std::unique_lock lock(mutex_);
    changed_.wait(lock, [&] { return outcome_.has_value(); });
    return *outcome_;
  }

 private:
  std::mutex mutex_;  // Guards all other members.
  std::condition_variable changed_;
  uint64_t last_id_ = 0;
  std::map<CommandId, Result<CommandResult>> answers_;
  std::optional<Status> outcome_;
};

}  // namespace fedagg
