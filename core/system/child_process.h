#pragma once

#include <sys/types.h>

#include <functional>
#include <memory>
#include <string>
#include <thread>
#include <vector>

#include "core/base/result.h"

namespace fedagg {

// A running program that this process started. It has its own process group, so Ctrl-C reaches only
// this process. Destroying the object kills the group. To wait for a program and capture its
// output, use RunSubprocesses.
class ChildProcess {
 public:
  struct Launch {
    std::vector<std::string> arguments;  // The first is a path, or a name to find on $PATH.
    // NAME=VALUE entries that add to or override this process's environment.
    std::vector<std::string> variables;

    // The descriptors for the standard streams. With -1, the input is /dev/null, and the output and
    // the errors go where this process's own go.
    int input = -1;
    int output = -1;
    int errors = -1;
  };

  // Called on another thread when the program ends, unless the destructor killed it. Success means
  // that the program exited with status 0.
  using OnEnd = std::function<void(Status)>;

  static Result<std::unique_ptr<ChildProcess>> Start(Launch launch, OnEnd on_end);

  ~ChildProcess();

 private:
  ChildProcess(pid_t id, OnEnd on_end);

  pid_t id_;
  std::jthread watcher_;
};

}  // namespace fedagg
