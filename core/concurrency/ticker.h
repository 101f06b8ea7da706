#pragma once

#include <functional>
#include <thread>
#include <utility>

#include "core/concurrency/sleep.h"

namespace fedagg {

// Calls a function repeatedly on a thread of its own, and sleeps for `interval` before each call.
// Destroying the ticker ends the calls.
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
