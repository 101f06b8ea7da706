#pragma once

#include <condition_variable>
#include <deque>
#include <mutex>
#include <optional>
#include <stop_token>
#include <utility>

#include "core/base/clock.h"

namespace fedagg {

// A first-in, first-out queue with no size limit. Any thread may post items and take items.
template <typename T>
class BlockingQueue {
 public:
  void Post(T item) {
    const std::lock_guard lock(mutex_);
    items_.push_back(std::move(item));
    posted_.notify_one();
  }

  // Waits for an item, and returns the oldest. Returns nothing if the queue is still empty at
  // `deadline`.
  std::optional<T> Take(std::optional<TimePoint> deadline = std::nullopt) {
    std::unique_lock lock(mutex_);
    const auto has_item = [this] { return !items_.empty(); };
    if (deadline) {
      posted_.wait_until(lock, *deadline, has_item);
    } else {
      posted_.wait(lock, has_item);
    }
    return TakeOldest();
  }

  // Waits for an item, and returns the oldest. Returns nothing if the queue is still empty when a
  // stop is requested.
  std::optional<T> Take(const std::stop_token& stop) {
    std::unique_lock lock(mutex_);
    posted_.wait(lock, stop, [this] { return !items_.empty(); });
    return TakeOldest();
  }

  bool empty() const {
    const std::lock_guard lock(mutex_);
    return items_.empty();
  }

 private:
  // The caller must hold mutex_.
  std::optional<T> TakeOldest() {
    if (items_.empty()) return std::nullopt;
    T item = std::move(items_.front());
    items_.pop_front();
    return item;
  }

  mutable std::mutex mutex_;
  std::condition_variable_any posted_;
  std::deque<T> items_;  // Guarded by mutex_.
};

}  // namespace fedagg
