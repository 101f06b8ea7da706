#include "cli/child_process.h"

#include <spawn.h>
#include <sys/wait.h>
#include <unistd.h>

#include <cerrno>
#include <csignal>
#include <system_error>

namespace fedagg::cli {

Result<std::unique_ptr<ChildProcess>> ChildProcess::Start(
    std::vector<std::string> arguments, std::function<void(std::string)> on_failure) {
  std::vector<char*> argv;
  argv.reserve(arguments.size() + 1);
  for (std::string& argument : arguments) argv.push_back(argument.data());
  argv.push_back(nullptr);

  posix_spawnattr_t attributes;
  posix_spawnattr_init(&attributes);
  posix_spawnattr_setflags(&attributes, POSIX_SPAWN_SETPGROUP);
  pid_t id = 0;
  const int error = posix_spawn(&id, argv[0], nullptr, &attributes, argv.data(), environ);
  posix_spawnattr_destroy(&attributes);
  if (error != 0) {
    return Fail("cannot start {}: {}", argv[0], std::generic_category().message(error));
  }
  return std::unique_ptr<ChildProcess>(new ChildProcess(id, std::move(on_failure)));
}

// The watcher leaves the process unreaped, so its id stays ours until the destructor is done.
ChildProcess::ChildProcess(pid_t id, std::function<void(std::string)> on_failure)
    : id_(id), watcher_([id, on_failure = std::move(on_failure)](const std::stop_token& killed) {
        siginfo_t end{};
        TEMP_FAILURE_RETRY(waitid(P_PID, static_cast<id_t>(id), &end, WEXITED | WNOWAIT));
        if (killed.stop_requested() || end.si_status == 0) return;
        on_failure(fmt::format("{} {}",
                               end.si_code == CLD_EXITED ? "exited with status" : "died of signal",
                               end.si_status));
      }) {}

ChildProcess::~ChildProcess() {
  watcher_.request_stop();
  kill(id_, SIGKILL);
  watcher_.join();
  TEMP_FAILURE_RETRY(waitpid(id_, nullptr, 0));
}

}  // namespace fedagg::cli
