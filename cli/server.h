#pragma once

#include <filesystem>
#include <memory>
#include <optional>
#include <vector>

#include "cli/flags.h"
#include "cli/signal_watch.h"
#include "core/aggregate/method.h"
#include "core/backend/loader.h"
#include "server/runtime/runtime.h"
#include "server/transport/grpc/listener.h"

namespace fedagg::cli {

struct ServerOptions {
  ListenOptions listen;
  RunPlan plan;
  MethodSpec method;
  BackendOptions backend;
  std::optional<uint64_t> seed;
  std::optional<std::filesystem::path> out;
  std::optional<std::filesystem::path> initial_model;
};

// Wires a runtime to its rule, back end, folder and transports.
class Server {
 public:
  // Checks the options, reads the initial model and takes the run folder.
  static Result<std::unique_ptr<Server>> Prepare(const ServerOptions& options);

  // Opens the back end and the port. The other calls come after this one.
  Status Listen();

  const Address& address() const { return listener_->address(); }
  void Abort(std::string reason) { runtime_->Abort(std::move(reason)); }

  // Until the run is over, or a signal ends it.
  Status Run();

 private:
  Server(const ServerOptions& options, RunSetup setup)
      : listen_(options.listen), backend_(options.backend), setup_(std::move(setup)) {}

  ListenOptions listen_;
  BackendOptions backend_;
  RunSetup setup_;
  std::filesystem::path folder_ = setup_.folder.path();
  std::optional<Runtime> runtime_;
  std::optional<SignalWatch> signals_;
  std::unique_ptr<Listener> listener_;
};

}  // namespace fedagg::cli
