#pragma once

#include <functional>
#include <memory>
#include <optional>
#include <stop_token>
#include <string>

#include "server/auth/authenticator.h"
#include "server/config/server_config.h"
#include "server/transport/channel.h"

// The interface between a server and one way for clients to reach it. A transport moves and decodes
// bytes on its own threads. It knows nothing about rounds.
namespace fedagg {

struct FlowerApp;

// What a server gives to each transport. Everything here outlives the transport.
struct TransportContext {
  const ServerConfig& config;  // Its memory budget is final by now.
  TransportSink& sink;
  Authenticator& authenticator;

  size_t max_connections;  // How many sockets the limit on open files leaves for clients.
  std::optional<size_t> model_bytes;  // Nothing if the run has no model yet.

  // Fails the run for this reason. The run can be resumed.
  std::function<void(std::string reason)> abort_run;

  // A stop is requested when the run is interrupted. A transport's own waits should end then.
  std::stop_token interrupted;

  std::filesystem::path spill_folder;
  const FlowerApp* flower_app;  // Null if the run has none.
};

// Destroying a transport ends its connections. After that it makes no call to the sink.
class Transport {
 public:
  virtual ~Transport() = default;

  // Starts to accept clients. Called at most once.
  virtual Status Start(const TransportContext& context) = 0;

  // Where the started transport listens, if it has a port.
  virtual std::optional<Address> address() const { return std::nullopt; }

  // Called when a run ends for good, with its final model or its error. Connected clients have been
  // told already, so this is for a transport that can reach clients that are away.
  virtual void OnRunEnded(const Result<GlobalModel>& /*ending*/) {}
};

// Checks a transport's settings and reads its files, but opens no connection. It runs before the
// run folder is touched. Returns null if the settings do not ask for this transport.
using MakeTransport = Result<std::unique_ptr<Transport>>(const ServerConfig& config);
using TransportFactory = std::function<MakeTransport>;

}  // namespace fedagg
