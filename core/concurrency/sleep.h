#pragma once

#include <condition_variable>
#include <mutex>
#include <stop_token>

#include "core/base/clock.h"
#include "core/base/result.h"

namespace fedagg {

inline Error Interrupted() { return {"interrupted"}; }

// Sleeps for `time`. If a stop is requested, it returns Interrupted() at once.
inline Status Sleep(Duration time, const std::stop_token& stop) {
  std::mutex mutex;
  std::unique_lock lock(mutex);
  const auto stopped = [&] { return stop.stop_requested(); };
  if (std::condition_variable_any().wait_for(lock, stop, time, stopped)) return Interrupted();
  return {};
}

}  // namespace fedagg
