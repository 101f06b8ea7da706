#pragma once

#include <functional>
#include <stop_token>
#include <string>
#include <string_view>
#include <vector>

#include "core/system/child_process.h"

// Running programs to their end, and capturing what they print.
namespace fedagg {

// Receives a program's output piece by piece, on the thread that called RunSubprocesses. An error
// kills the programs.
using OutputHandler = std::function<Status(std::string_view)>;

// Appends all output to `text`, and fails once that is longer than `limit` bytes.
OutputHandler CaptureAll(std::string& text, size_t limit);

// Appends output to `text`, and drops older output so that only the last `bytes` bytes are sure to
// be there. `text` never holds more than twice that many.
OutputHandler CaptureEnd(std::string& text, size_t bytes);

// A program to run. A handler that is set takes the place of the descriptor in `launch`.
struct Subprocess {
  ChildProcess::Launch launch;
  OutputHandler on_output;  // Only the last program of a chain may have this handler.
  OutputHandler on_errors;
};

struct SubprocessExit {
  size_t index;   // The program's position in the chain.
  Status status;  // Success means that the program exited with status 0.
};

// Runs the programs at the same time, each reading the standard output of the one before it, and
// returns their exits in the order in which they happened. Fails if a program cannot be started, a
// handler fails, or a stop is requested. In every case, the programs' process groups have been
// killed when this returns.
Result<std::vector<SubprocessExit>> RunSubprocesses(const std::vector<Subprocess>& chain,
                                                    const std::stop_token& stop);

}  // namespace fedagg
