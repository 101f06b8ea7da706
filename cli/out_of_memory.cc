#include "cli/out_of_memory.h"

#include <unistd.h>

#include <cerrno>
#include <csignal>
#include <cstdlib>
#include <string_view>

namespace fedagg::cli {
namespace {

// gRPC aborts or follows a null pointer when malloc fails, and an uncaught std::bad_alloc aborts.
// The thread's errno then still holds the cause.
void OnCrash(int signal) {
  if (errno == ENOMEM) {
    constexpr std::string_view kMessage =
        "fedagg: out of memory. Allow the server more, or give a lower --memory-budget; the same "
        "--out resumes the run\n";
    [[maybe_unused]] const ssize_t written = write(STDERR_FILENO, kMessage.data(), kMessage.size());
    _exit(EXIT_FAILURE);
  }
  std::signal(signal, SIG_DFL);
  std::raise(signal);
}

}  // namespace

void ReportOutOfMemory() {
  for (const int signal : {SIGSEGV, SIGABRT}) {
    struct sigaction present{};
    sigaction(signal, nullptr, &present);
    // A sanitizer's own handler is left in place.
    if (present.sa_handler == SIG_DFL) std::signal(signal, OnCrash);
  }
}

}  // namespace fedagg::cli
