#include "core/system/child_process.h"

#include <fcntl.h>
#include <spawn.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <csignal>
#include <system_error>

namespace fedagg {
namespace {

std::vector<char*> Pointers(std::vector<std::string>& strings) {
  std::vector<char*> pointers(strings.size() + 1);
  std::ranges::transform(strings, pointers.begin(), [](std::string& text) { return text.data(); });
  return pointers;
}

void AddInheritedVariables(std::vector<std::string>& variables) {
  for (char** inherited = environ; *inherited != nullptr; ++inherited) {
    const std::string_view variable = *inherited;
    const auto overrides = [name = variable.substr(0, variable.find('=') + 1)](const auto& given) {
      return given.starts_with(name);
    };
    if (std::ranges::none_of(variables, overrides)) variables.emplace_back(variable);
  }
}

}  // namespace

Result<std::unique_ptr<ChildProcess>> ChildProcess::Start(Launch launch, OnEnd on_end) {
  AddInheritedVariables(launch.variables);
  posix_spawnattr_t attributes;
  posix_spawnattr_init(&attributes);
  posix_spawnattr_setflags(&attributes,
                           POSIX_SPAWN_SETPGROUP | POSIX_SPAWN_SETSIGDEF | POSIX_SPAWN_SETSIGMASK);
  // The program must not inherit the signals that this process ignores or this thread blocks.
  sigset_t signals;
  sigfillset(&signals);
  posix_spawnattr_setsigdefault(&attributes, &signals);
  sigemptyset(&signals);
  posix_spawnattr_setsigmask(&attributes, &signals);
  posix_spawn_file_actions_t files;
  posix_spawn_file_actions_init(&files);
  posix_spawn_file_actions_addopen(&files, STDIN_FILENO, "/dev/null", O_RDONLY, 0);
  if (launch.input >= 0) posix_spawn_file_actions_adddup2(&files, launch.input, STDIN_FILENO);
  if (launch.output >= 0) posix_spawn_file_actions_adddup2(&files, launch.output, STDOUT_FILENO);
  if (launch.errors >= 0) posix_spawn_file_actions_adddup2(&files, launch.errors, STDERR_FILENO);

  pid_t id = 0;
  const std::string& program = launch.arguments.front();
  const int error =
      posix_spawnp(&id, program.c_str(), &files, &attributes, Pointers(launch.arguments).data(),
                   Pointers(launch.variables).data());
  posix_spawn_file_actions_destroy(&files);
  posix_spawnattr_destroy(&attributes);
  if (error != 0)
    return Fail("cannot start {}: {}", program, std::generic_category().message(error));
  return std::unique_ptr<ChildProcess>(new ChildProcess(id, std::move(on_end)));
}

// The watcher thread does not reap the process. So the system cannot give the id to another process
// before the destructor has used it.
ChildProcess::ChildProcess(pid_t id, OnEnd on_end)
    : id_(id), watcher_([id, on_end = std::move(on_end)](const std::stop_token& killed) {
        siginfo_t end{};
        TEMP_FAILURE_RETRY(waitid(P_PID, static_cast<id_t>(id), &end, WEXITED | WNOWAIT));
        if (killed.stop_requested()) return;
        const char* const how = end.si_code == CLD_EXITED ? "exited with status" : "died of signal";
        on_end(end.si_status == 0 ? Status() : Fail("{} {}", how, end.si_status));
      }) {}

ChildProcess::~ChildProcess() {
  watcher_.request_stop();
  kill(-id_, SIGKILL);
  watcher_.join();
  TEMP_FAILURE_RETRY(waitpid(id_, nullptr, 0));
}

}  // namespace fedagg
