#pragma once

#include <condition_variable>
#include <map>
#include <mutex>
#include <optional>
#include <utility>

#include "server/coordinator/messages.h"

namespace fedagg {

// Where threads that have given an order wait for its answer. Thread-safe.
class OrderBook {
 public:
  OrderId Open() {
    const std::lock_guard lock(mutex_);
    return OrderId{++orders_};
  }

  void Answer(OrderId id, Result<Accomplishment> answer) {
    const std::lock_guard lock(mutex_);
    answers_.emplace(id, std::move(answer));
    changed_.notify_all();
  }

  // Ends every wait, now and later. Only the first call counts.
  void Close(Status outcome) {
    const std::lock_guard lock(mutex_);
    if (!outcome_) outcome_ = std::move(outcome);
    changed_.notify_all();
  }

  Result<Accomplishment> Await(OrderId id) {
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
  std::mutex mutex_;  // Guards the rest.
  std::condition_variable changed_;
  uint64_t orders_ = 0;
  std::map<OrderId, Result<Accomplishment>> answers_;
  std::optional<Status> outcome_;
};

}  // namespace fedagg
