#pragma once

#include <stop_token>

#include "core/concurrency/ticker.h"

namespace fedagg {

// Gives a stop token that is set when `time` has passed, or when `outer` is set. Each Deadline uses
// a thread.
class Deadline {
 public:
  explicit Deadline(Duration time, const std::stop_token& outer = {})
      : on_outer_stop_(outer, [this] { source_.request_stop(); }),
        timer_(time, [this] { source_.request_stop(); }) {}

  std::stop_token token() const { return source_.get_token(); }

 private:
  std::stop_source source_;
  std::stop_callback<std::function<void()>> on_outer_stop_;
  Ticker timer_;
};

}  // namespace fedagg
