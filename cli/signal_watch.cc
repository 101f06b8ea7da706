#include "cli/signal_watch.h"

#include <semaphore.h>

#include <atomic>
#include <csignal>
#include <cstdlib>

namespace fedagg::cli {
namespace {

// Posting to a semaphore is one of the few things that a handler may do.
sem_t wake_up;
std::atomic<int> last_signal = 0;

void Handle(int number) {
  last_signal = number;
  sem_post(&wake_up);  // NOLINT(bugprone-signal-handler): POSIX lists it as safe.
}

void SetHandler(void (*handler)(int)) {
  std::signal(SIGINT, handler);
  std::signal(SIGTERM, handler);
}

}  // namespace

SignalWatch::SignalWatch(std::function<void(std::string_view)> on_signal) {
  sem_init(&wake_up, 0, 0);
  thread_ = std::jthread([on_signal = std::move(on_signal)](const std::stop_token& stop) {
    while (!stop.stop_requested()) {
      if (sem_wait(&wake_up) != 0 || stop.stop_requested()) continue;
      on_signal(last_signal == SIGINT ? "SIGINT" : last_signal == SIGHUP ? "SIGHUP" : "SIGTERM");
    }
  });
  SetHandler(Handle);
  handles_sighup_ = std::signal(SIGHUP, SIG_IGN) != SIG_IGN;
  if (handles_sighup_) std::signal(SIGHUP, Handle);
}

void SignalWatch::DieOfLastSignal() {
  const int number = last_signal;
  std::signal(number, SIG_DFL);
  std::raise(number);
  std::_Exit(128 + number);  // The kernel drops the signal if this is process 1 of a container.
}

SignalWatch::~SignalWatch() {
  if (handles_sighup_) std::signal(SIGHUP, SIG_DFL);
  SetHandler(SIG_DFL);
  thread_.request_stop();
  sem_post(&wake_up);
}

}  // namespace fedagg::cli
