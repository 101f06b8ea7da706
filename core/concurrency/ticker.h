#pragma once

#include <functional>
#include <thread>
#include <utility>

#include "core/concurrency/sleep.h"

namespace fedagg {

// Calls a function at intervals, on a thread of its own, until it is destroyed.
class Ticker {
 public:
  Ticker(Duration interval, std::function<void()> tick)
      : thread_([interval, tick = std::move(tick)](const std::stop_token& stop) {
          while (Sleep(interval, stop).ok()) tick();
        }) {}

 private:
  std::jthread thread_;
};

}  // namespace fedagg
