#pragma once

#include <unistd.h>

#include <filesystem>
#include <memory>
#include <optional>

#include "cli/server_options.h"
#include "cli/signal_watch.h"
#include "core/base/background_writer.h"
#include "server/runtime/runtime.h"

namespace fedagg::cli {

// Wires a runtime to its rule, back end, folder and transports.
class Server {
 public:
  // Checks the options, reads the files that they name, and takes the run folder, with any run that
  // it holds.
  static Result<std::unique_ptr<Server>> Prepare(ServerOptions options);

  ~Server() { Close(Fail("the server did not start")); }

  // Whether that run is complete and its clients know, which it then logs.
  bool HasNothingLeft() const;

  // Opens the back end and the ports. The other calls come after this one.
  Status Listen();

  const Address& address() const { return listener_->address(); }
  const std::string& url() const { return site_->url(); }
  const std::filesystem::path& folder() const { return folder_; }
  void Abort(std::string reason) { runtime_->Abort(std::move(reason)); }

  // Until the run is over, or a signal stops it.
  Status Run();

 private:
  Server(const ServerOptions& options, std::unique_ptr<Gate> gate,
         std::optional<mqtt::Services> services, RunSetup setup)
      : listen_(options.listen),
        http_(options.http),
        backend_(options.backend),
        gate_(std::move(gate)),
        services_(std::move(services)),
        setup_(std::move(setup)) {}

  // Frees the ports and the folder, and only then answers a command to stop.
  void Close(const Status& outcome);

  ListenOptions listen_;
  http::SiteOptions http_;
  BackendOptions backend_;
  std::unique_ptr<Gate> gate_;
  std::optional<mqtt::Services> services_;
  RunSetup setup_;
  std::filesystem::path folder_ = setup_.folder.path();
  Duration shutdown_timeout_ = setup_.plan.shutdown_timeout;
  BackgroundWriter output_{STDOUT_FILENO};
  std::optional<Runtime> runtime_;
  std::stop_source signalled_;
  std::optional<SignalWatch> signals_;
  std::unique_ptr<http::Site> site_;
  std::unique_ptr<Listener> listener_;
  std::unique_ptr<mqtt::Adapter> broker_;
};

}  // namespace fedagg::cli
