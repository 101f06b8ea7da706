#pragma once

#include <filesystem>
#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "core/aggregate/backend_selector.h"
#include "server/config/server_config.h"
#include "server/observe/live_status.h"
#include "server/observe/observer.h"
#include "server/runtime/run_clock.h"
#include "server/transport/transport.h"

namespace fedagg {

// What the program that hosts a server may add to it, or replace in it.
struct ServerHooks {
  std::vector<RunObserver*> observers;  // They must outlive the server.
  RunClock* clock = nullptr;            // Null for real time. It must outlive the server.

  std::function<Result<Backends>(const BackendOptions&)> open_backends = OpenBackends;
  BackendSelector::Estimator estimate_costs = MeasureCosts;
};

// Returns runs/DATE-TIME, or a name like it that does not exist yet.
std::filesystem::path NewRunFolderName();

// One federated run, from its settings to its last write. Call Create, then Start, then Run.
//
// A server changes nothing in its host process. It takes no signal, raises no limit, tunes no
// allocator, and writes nothing to standard output. It logs through core/log. The evaluate
// command's errors go to the process's standard error.
class Server {
 public:
  // Checks the settings, reads the files that they name, and locks the run folder. If the folder
  // holds a run, the server will resume it. An error here is a mistake in the settings or the
  // files.
  static Result<std::unique_ptr<Server>> Create(ServerConfig config, ServerHooks hooks,
                                                const std::vector<TransportFactory>& transports);

  virtual ~Server() = default;

  // Empty for a simulation that writes no files.
  virtual const std::filesystem::path& folder() const = 0;

  // The round after which the run resumes, or nothing for a new run.
  virtual std::optional<uint64_t> resumed_after() const = 0;

  // Whether that round's evaluation had not ended, so that the run begins with it.
  virtual bool resumes_at_evaluation() const = 0;

  // Whether the folder's run is complete and its clients know that. Then there is no need to start
  // it. Call this before Start.
  virtual bool IsAlreadyComplete() const = 0;

  // Opens the back ends and the ports. Clients may connect from now on.
  virtual Status Start() = 0;

  // Runs on the calling thread until the run is over and on disk. Then frees the ports and the
  // folder.
  virtual Status Run() = 0;

  // The newest model, and the text of rounds.jsonl. Call them after Run, or in place of Start.
  virtual SealedModel model() const = 0;
  virtual Result<std::string> ReadRounds() const = 0;

  // Stops the run so that it can be resumed, and records it as kStopped or kFailed. A later call
  // with kStopped ends the wait for clients to leave. Any thread may call it at any time. It
  // returns false, and does nothing, until Start has opened the back ends.
  virtual bool Interrupt(std::string reason, RunState state) = 0;

  // The other methods need a started server. Any thread may call them.

  // Where the first transport that has a port listens.
  virtual std::optional<Address> address() const = 0;

  // The HTTP server's URL, as this machine reaches it. Empty if there is no HTTP server.
  virtual const std::string& url() const = 0;

  virtual LiveStatus GetStatus() const = 0;

  // In the text format of Prometheus.
  virtual std::string ExposeMetrics() = 0;

  // True if the event loop has spent longer than `time` on one event.
  virtual bool IsStuckFor(Duration time) const = 0;
};

}  // namespace fedagg
