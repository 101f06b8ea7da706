#pragma once

#include <sys/types.h>

#include <functional>
#include <memory>
#include <string>
#include <thread>
#include <vector>

#include "core/base/result.h"

namespace fedagg {

// A program that we started, in a process group of its own so that Ctrl-C reaches only us. The
// group is killed if it outlives this object.
class ChildProcess {
 public:
  struct Launch {
    std::vector<std::string> arguments;  // The first is a path, or a name on the PATH.
    std::vector<std::string> variables;  // NAME=VALUE, beside ours or in their place.

    // Descriptors. For -1 it reads nothing, and writes where we do.
    int input = -1;
    int output = -1;
    int errors = -1;
  };

  // Called on another thread when the program ends by itself. Success is exiting 0.
  using OnEnd = std::function<void(Status)>;

  static Result<std::unique_ptr<ChildProcess>> Start(Launch launch, OnEnd on_end);

  ~ChildProcess();

 private:
  ChildProcess(pid_t id, OnEnd on_end);

  pid_t id_;
  std::jthread watcher_;
};

}  // namespace fedagg
