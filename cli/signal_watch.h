#pragma once

#include <functional>
#include <string_view>
#include <thread>

namespace fedagg::cli {

// Calls a function for each SIGINT, SIGTERM and SIGHUP, on its own thread. The function gets the
// signal's name. Under nohup, SIGHUP stays ignored. Only one watch may exist at a time.
class SignalWatch {
 public:
  explicit SignalWatch(std::function<void(std::string_view)> on_signal);
  ~SignalWatch();

  // Ends the process as the last signal would have ended it without this watch.
  [[noreturn]] static void DieOfLastSignal();

 private:
  bool handles_sighup_ = false;
  std::jthread thread_;
};

}  // namespace fedagg::cli
