#pragma once

#include <unistd.h>

#include <atomic>
#include <memory>
#include <optional>

#include "cli/signal_watch.h"
#include "core/log/background_writer.h"
#include "server/observe/console.h"
#include "server/server.h"

namespace fedagg::cli {

// A server that has the whole process to itself. It tunes malloc, raises the limit on open files,
// takes the signals, and prints the run's progress to standard output.
class ServerProcess final : private RunObserver {
 public:
  // Call it before the server starts its threads.
  static Result<std::unique_ptr<ServerProcess>> Create(const ServerConfig& config);

  Server& server() { return *server_; }

  // Starts the server. From now on, a signal stops the run so that it can be resumed.
  Status Start();

 private:
  ServerProcess();

  void OnClientLeft() override { has_client_left_ = true; }
  void OnAttempt(const RoundRecord& record) override;

  BackgroundWriter output_{STDOUT_FILENO};
  ConsoleObserver console_;
  std::atomic<bool> has_client_left_ = false;  // Since the last attempt.
  std::unique_ptr<Server> server_;
  std::optional<SignalWatch> signals_;
};

}  // namespace fedagg::cli
