#pragma once

#include <sys/types.h>

#include <functional>
#include <memory>
#include <string>
#include <thread>
#include <vector>

#include "core/base/result.h"

namespace fedagg::cli {

// A program that we started, in a process group of its own so that Ctrl-C reaches only us. It is
// killed if it outlives this object.
class ChildProcess {
 public:
  // `on_failure` is called on another thread, with the cause, if the program ends other than by
  // exiting 0.
  static Result<std::unique_ptr<ChildProcess>> Start(std::vector<std::string> arguments,
                                                     std::function<void(std::string)> on_failure);

  ~ChildProcess();

 private:
  ChildProcess(pid_t id, std::function<void(std::string)> on_failure);

  pid_t id_;
  std::jthread watcher_;
};

}  // namespace fedagg::cli
