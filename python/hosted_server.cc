#include "python/hosted_server.h"

#include <nanobind/stl/filesystem.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/shared_ptr.h>
#include <unistd.h>

#include <sstream>
#include <thread>

#include "core/text/text.h"
#include "python/gil.h"
#include "python/log_queue.h"
#include "python/messages.h"
#include "python/server_hooks.h"
#include "python/server_settings.h"
#include "python/simulated_tasks.h"
#include "server/observe/report.h"
#include "server/transport/built_in.h"

namespace fedagg::python {
namespace {

// The server uses these paths throughout the run, and the program may change its working directory.
void MakePathsAbsolute(ServerConfig& config) {
  if (!config.out && !config.is_simulation) config.out = NewRunFolderName();
  SecurityOptions& security = config.security;
  for (auto* path : {&config.out, &security.certs, &security.certificate, &security.key,
                     &security.client_authority, &security.roster}) {
    if (*path) *path = std::filesystem::absolute(**path);
  }
}

// Returns the sum of the times in the text of rounds.jsonl.
Duration TimeOfRounds(const std::string& records) {
  double seconds = 0;
  std::istringstream lines(records);
  for (std::string line; std::getline(lines, line);) {
    if (const auto stored = ParseRound(line); stored.ok())
      seconds += stored->record.seconds.total();
  }
  return std::chrono::round<Duration>(std::chrono::duration<double>(seconds));
}

// Passes a run's progress on to the Python thread that started it.
class ProgressObserver final : public RunObserver {
 public:
  explicit ProgressObserver(CallQueue& queue) : queue_(queue) {}

  void OnPlan(const RunPlan& plan) override { rounds_ = plan.rounds; }

  void OnFleet(std::span<const std::pair<std::string, ClientRecord>> strongest_first) override {
    queue_.Notify("on_fleet",
                  [table = FleetTable(strongest_first)] { return nb::make_tuple(table); });
  }

  void OnAttempt(const RoundRecord& record) override {
    queue_.Notify(
        "on_attempt",
        [done = record.round - (record.failure ? 1 : 0), line = ProgressLine(record, rounds_),
         figures = FormatPrivacy(record) + FormatFigures(record.evaluation, record.server)] {
          return nb::make_tuple(done, line, figures);
        });
  }

  void OnModel(const GlobalModel& /*model*/, const std::vector<bool>& buffers) override {
    buffers_ = buffers;
  }

  // Call it only while the server's writer is idle.
  const std::vector<bool>& buffers() const { return buffers_; }

 private:
  CallQueue& queue_;
  uint64_t rounds_ = 0;
  std::vector<bool> buffers_;
};

// A server, with one queue of calls for the Python thread that started it and one for the hooks'
// thread. The last call in the first queue is "on_end". The bindings release the GIL for every
// method that waits.
class HostedServer {
 public:
  // Throws invalid_argument if the settings are wrong.
  HostedServer(ServerSettings& settings, const std::filesystem::path& modules)
      : progress_(host_calls_) {
    ServerConfig config = settings.config;
    settings.config.initial_parameters.reset();
    config.backend.modules = modules;
    MakePathsAbsolute(config);
    ServerHooks hooks{.observers = {&progress_}};
    AddPythonHooks(settings.hooks, hook_calls_, config, hooks);
    std::vector<TransportFactory> transports = BuiltInTransports();
    if (std::optional<SimulationSpec> spec = std::exchange(settings.simulation, std::nullopt)) {
      spec->run_tasks = [this](std::vector<ClientTask> tasks) {
        return RunTasksInPython(host_calls_, std::move(tasks), progress_.buffers());
      };
      hooks.clock = &simulator_.emplace(*std::move(spec));
      transports = {simulator_->transport()};
    }
    server_ = ValueOf(Server::Create(std::move(config), std::move(hooks), transports));
    if (const auto round = server_->resumed_after(); round && simulator_) {
      simulator_->Resume(*round, TimeOfRounds(ValueOf(server_->ReadRounds())));
    }
  }

  HostedServer(const HostedServer&) = delete;
  HostedServer& operator=(const HostedServer&) = delete;
  ~HostedServer() { Close(); }

  Server& server() const {
    if (server_ == nullptr) throw std::runtime_error("the server is closed");
    return *server_;
  }

  bool has_ended() const { return has_ended_; }
  CallQueue& host_calls() { return host_calls_; }
  CallQueue& hook_calls() { return hook_calls_; }

  void Start() {
    thread_ = std::thread([this] {
      const Status outcome = StartAndRun();
      has_ended_ = true;
      hook_calls_.Close("the run is over");
      host_calls_.Notify("on_end", [outcome] {
        return nb::make_tuple(outcome.ok() ? std::nullopt
                                           : std::optional(EscapeControl(outcome.error().message)));
      });
    });
  }

  // Stops the run so that it can be resumed, and gives up every call to Python. The run is recorded
  // as failed or as stopped.
  void Stop(const std::string& reason, bool failed) {
    const std::lock_guard lock(stop_mutex_);
    if (server_ == nullptr || !thread_.joinable()) return;
    const RunState state = failed ? RunState::kFailed : RunState::kStopped;
    // The server cannot be stopped while it opens its back ends.
    while (!has_ended_ && !server_->Interrupt(reason, state)) {
      std::this_thread::sleep_for(std::chrono::milliseconds(10));
    }
    hook_calls_.Close(reason);
    host_calls_.Close(reason);
  }

  // Frees the ports and the folder, and stops the run first if it is still going.
  void Close() {
    if (getpid() != process_) {  // The child of a fork has none of the threads.
      std::ignore = server_.release();
      if (thread_.joinable()) thread_.detach();
      return;
    }
    for (int calls = 0; calls < 2; ++calls) Stop("stopped by the program", false);
    const std::lock_guard lock(stop_mutex_);
    if (thread_.joinable()) thread_.join();
    server_.reset();
    simulator_.reset();
    log_.reset();
  }

 private:
  Status StartAndRun() {
    FEDAGG_TRY(server_->Start());
    if (const std::optional<Address> address = server_->address()) {
      host_calls_.Notify("on_listen",
                         [text = address->ToString()] { return nb::make_tuple(text); });
    }
    return server_->Run();
  }

  const pid_t process_ = getpid();
  std::optional<LogCapture> log_{std::in_place};
  CallQueue host_calls_;
  CallQueue hook_calls_;
  ProgressObserver progress_;
  std::optional<Simulator> simulator_;
  std::mutex stop_mutex_;  // Keeps Close from destroying the server while another thread stops it.
  std::unique_ptr<Server> server_;
  std::atomic<bool> has_ended_ = false;
  std::thread thread_;
};

std::shared_ptr<Call> NextCall(CallQueue& queue) {
  const GilRelease unlocked;
  return queue.Next();
}

// Returns None if the run ended before it had a model.
nb::object CopyModel(const HostedServer& hosted) {
  const SealedModel model = hosted.server().model();
  if (model == nullptr) return nb::none();
  return ToPython(ValueOf<std::runtime_error>(model->Copy()));
}

}  // namespace

void BindServer(nb::module_& module) {
  using Self = HostedServer;
  const nb::call_guard<GilRelease> unlocked;
  nb::class_<Self>(module, "Server")
      .def(nb::init<ServerSettings&, const std::filesystem::path&>(), unlocked)
      .def_prop_ro("folder", [](Self& self) { return self.server().folder().string(); })
      .def_prop_ro("resumed_after", [](Self& self) { return self.server().resumed_after(); })
      .def_prop_ro("resumes_at_evaluation",
                   [](Self& self) { return self.server().resumes_at_evaluation(); })
      .def("is_already_complete", [](Self& self) { return self.server().IsAlreadyComplete(); })
      .def_prop_ro("has_ended", &Self::has_ended)
      .def("start", &Self::Start)
      .def("next_host_call", [](Self& self) { return NextCall(self.host_calls()); })
      .def("next_hook_call", [](Self& self) { return NextCall(self.hook_calls()); })
      .def("stop", &Self::Stop, unlocked)
      .def("close", &Self::Close, unlocked)
      .def("copy_model", CopyModel)
      .def("read_rounds", [](Self& self) {
        const std::string text = ValueOf<std::runtime_error>(self.server().ReadRounds());
        return nb::bytes(text.data(), text.size());
      });
}

}  // namespace fedagg::python
