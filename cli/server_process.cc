#include "cli/server_process.h"

#include <sys/resource.h>

#include "cli/out_of_memory.h"
#include "core/log/log.h"
#include "core/system/heap.h"
#include "core/text/text.h"
#include "server/transport/built_in.h"
#include "server/transport/grpc/process_setup.h"

namespace fedagg::cli {
namespace {

void RaiseOpenFilesLimit() {
  rlimit files{};
  getrlimit(RLIMIT_NOFILE, &files);
  files.rlim_cur = files.rlim_max;
  setrlimit(RLIMIT_NOFILE, &files);  // If this fails, the server fits itself to the old limit.
}

}  // namespace

Result<std::unique_ptr<ServerProcess>> ServerProcess::Create(const ServerConfig& config) {
  KeepFreedMemory();
  MakeGrpcObeyReadBufferLimit();
  ReportOutOfMemory();
  RaiseOpenFilesLimit();
  std::unique_ptr<ServerProcess> process(new ServerProcess());
  ServerHooks hooks{.observers = {process.get(), &process->console_}};
  process->server_ = FEDAGG_TRY(Server::Create(config, std::move(hooks), BuiltInTransports()));
  KeepGrpcRunning();
  return process;
}

ServerProcess::ServerProcess()
    : console_([this](std::string_view text) {
        if (const size_t dropped = output_.TakeDropped(); dropped > 0) {
          LogWarning("dropped {}, as nobody read standard output",
                     Pluralize(dropped, "progress line"));
        }
        output_.Write(text);
      }) {}

Status ServerProcess::Start() {
  signals_.emplace([this](std::string_view signal) {
    // While a back end is being opened, there is nothing to save yet.
    if (!server_->Interrupt(fmt::format("stopped by {}", signal), RunState::kStopped))
      SignalWatch::DieOfLastSignal();
  });
  return server_->Start();
}

// A steady fleet reuses the same freed memory in each round. A changing fleet would leave more and
// more of it unused, so the memory is returned to the system after a client has left.
void ServerProcess::OnAttempt(const RoundRecord& /*record*/) {
  if (has_client_left_.exchange(false)) ReturnFreedMemory();
}

}  // namespace fedagg::cli
