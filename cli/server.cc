#include "cli/server.h"

#include <fmt/chrono.h>

#include <ctime>
#include <random>

#include "cli/commands/method_flags.h"
#include "cli/evaluate_command.h"
#include "cli/initial_model.h"
#include "cli/out_of_memory.h"
#include "cli/resources.h"
#include "cli/run_settings.h"
#include "core/base/heap.h"
#include "core/base/log.h"
#include "core/base/text.h"
#include "server/coordinator/goal.h"

namespace fedagg::cli {
namespace {

std::filesystem::path NewFolderName() {
  const std::time_t now = std::time(nullptr);
  std::tm local{};
  localtime_r(&now, &local);
  const std::string stem = fmt::format("runs/{:%Y%m%d-%H%M%S}", local);
  std::string name = stem;
  for (int copy = 2; Exists(name); ++copy) {
    name = fmt::format("{}-{}", stem, copy);
  }
  return name;
}

void SetTimeouts(ServerOptions& options) {
  ListenOptions& listen = options.listen;
  listen.stranger_timeout = options.plan.properties_timeout;
  listen.limits.round_timeout = options.plan.round_timeout;
  listen.limits.flower_stall_timeout =
      options.has_stall_timeout ? listen.limits.stall_timeout : 3 * listen.keepalive;
}

std::optional<size_t> BytesOf(const SealedModel& model) {
  if (model == nullptr || model->schema().tensors().empty()) return std::nullopt;
  return model->schema().byte_size();
}

// A run that left its buffers to be recognised may be given them on a later start: the same ones,
// or any if its checkpoint is from before they were recognised and recorded.
bool MayNameBuffersNow(const Checkpoint& checkpoint, const BufferList& list) {
  const Manifest& manifest = checkpoint.manifest;
  if (manifest.settings.contains("buffers")) return false;
  const auto given = FindBuffers(list, checkpoint.model->schema());
  return !manifest.buffers || (given.ok() && PositionsOf(*given) == *manifest.buffers);
}

// Readies the folder for a new run, or for the one that it holds.
Status BeginOrResume(const ServerOptions& options, const InitialModel& initial, RunSetup& setup) {
  Settings settings = SettingsOf(options, setup.initial_model.get());
  // A run that never got a model has nothing to resume. Its records are set aside.
  if (setup.checkpoint && setup.checkpoint->model->schema().tensors().empty()) {
    FEDAGG_TRY(setup.folder.Resume({}, {}));
    setup.checkpoint.reset();
  }
  if (!setup.checkpoint) {
    setup.plan.seed = options.seed.value_or(std::random_device()());
    settings["seed"] = fmt::to_string(setup.plan.seed);
    FEDAGG_TRY(initial.CopyCompanionsTo(setup.folder.path()));
    setup.folder.Begin(std::move(settings), setup.plan.seed, initial.publication);
    return {};
  }
  if (MayNameBuffersNow(*setup.checkpoint, options.method.buffers)) settings.erase("buffers");
  Manifest& manifest = setup.checkpoint->manifest;
  // The figure may have been mistyped, and nothing has come of it.
  if (!manifest.progress.standing.best) CopyGoal(settings, manifest.settings);
  FEDAGG_TRY(CheckSameSettings(manifest.settings, settings).In(setup.folder.path().string()));
  setup.initial_model.reset();
  setup.plan.seed = manifest.seed;
  LogInfo("resuming {} after round {}", setup.folder.path().string(), manifest.progress.round);
  FEDAGG_TRY(setup.folder.Resume(manifest, {.seed = manifest.seed}));
  if (setup.folder.IsFinished()) manifest.progress.connected = 0;  // They were told to leave.
  return {};
}

}  // namespace

Result<std::unique_ptr<Server>> Server::Prepare(ServerOptions options) {
  KeepFreedMemory();
  ReportOutOfMemory();
  FEDAGG_TRY(CheckDevices(options.backend));
  if (options.plan.deterministic) {
    options.seed = options.seed.value_or(0);
    if (options.backend.choice == BackendChoice::kAuto) options.backend = {BackendChoice::kCpu};
  }
  options.method.seed = options.seed;
  Method method = FEDAGG_TRY(Method::Make(options.method));
  for (const std::string& warning : method.warnings) Log(LogLevel::kWarning, warning);
  FEDAGG_TRY(CheckPlan(options, method));
  SetTimeouts(options);
  auto gate = FEDAGG_TRY(Secure(options.security, options.listen));
  if (const auto& token = options.http.admin_token;
      token && !gate->is_open() && gate->Check({*token}, "").ok()) {
    return Fail("--admin-token-file holds a client's token: an admin needs one of its own");
  }

  auto services = FEDAGG_TRY(options.broker.Resolve(options.security.insecure));

  if (const SecurityOptions& security = options.security;
      services && security.client_authority && !security.roster && !security.certs) {
    return Fail(
        "no certificate reaches the server through a broker: with --client-ca, --mqtt needs a "
        "--roster of tokens");
  }

  // It is measured before any model is loaded, since the budget counts the models itself.
  const MemoryLimit memory_limit = MemoryLimit::Tightest();
  InitialModel initial;
  if (options.initial_model) {
    initial = FEDAGG_TRY(InitialModel::Read(*options.initial_model));
    FEDAGG_TRY(method.ChooseBuffers(initial.model->schema(), ReaderOf(*initial.model)));
  }
  FEDAGG_TRY(FitToOpenFiles(options));
  RunFolder folder =
      FEDAGG_TRY(RunFolder::Open(options.out.value_or(NewFolderName()), options.keep_checkpoints));
  std::optional<Checkpoint> checkpoint = FEDAGG_TRY(folder.Load());
  FitToMemory(options, memory_limit, BytesOf(checkpoint ? checkpoint->model : initial.model));
  RunSetup setup{
      .plan = options.plan,
      .rule_name = options.method.rule,
      .aggregation = {.method = std::move(method), .budget = options.listen.limits.budget},
      .initial_model = std::move(initial.model),
      .folder = std::move(folder),
      .checkpoint = std::move(checkpoint)};
  if (options.evaluate_command) setup.evaluate = EvaluateWith(*options.evaluate_command);
  FEDAGG_TRY(BeginOrResume(options, initial, setup));
  return std::unique_ptr<Server>(
      new Server(options, std::move(gate), std::move(services), std::move(setup)));
}

bool Server::HasNothingLeft() const {
  if (setup_.plan.wait_for_commands || !setup_.checkpoint || !setup_.folder.IsFinished())
    return false;
  const Progress& progress = setup_.checkpoint->manifest.progress;
  if (!IsComplete(progress, setup_.plan)) return false;
  LogInfo("the run is complete already; a higher {} would go on with it",
          progress.round >= setup_.plan.rounds ? "--rounds" : "--patience");
  return true;
}

Status Server::Listen() {
  const Method& method = setup_.aggregation.method;
  setup_.aggregation.backends = FEDAGG_TRY(OpenBackends(backend_));
  const Backends& backends = setup_.aggregation.backends;
  std::string where;
  for (const Backend* backend : {backends.cpu.get(), backends.gpu.get()}) {
    if (backend == nullptr) continue;
    where +=
        fmt::format("{}{} ({})", where.empty() ? "" : " or ", backend->name(), backend->Describe());
  }
  LogInfo("rule {}, on {}; run folder {}", method.Describe(), where, folder_.string());
  if (method.optimizer) LogInfo("optimizer {}", method.optimizer->description);
  const bool waits = setup_.plan.wait_for_commands;
  setup_.print = [this](std::string_view text) {
    if (const size_t dropped = output_.TakeDropped(); dropped > 0) {
      LogWarning("dropped {}, as nobody read standard output", Counted(dropped, "progress line"));
    }
    output_.Write(text);
  };
  runtime_.emplace(std::move(setup_));
  signals_.emplace([this](std::string_view signal) {
    runtime_->Abort(fmt::format("stopped by {}", signal), RunState::kStopped);
    signalled_.request_stop();
  });
  site_ = FEDAGG_TRY(http::Site::Open(http_, *runtime_));
  listener_ = FEDAGG_TRY(Listener::Start(listen_, *gate_, *runtime_));
  if (services_) {
    const StreamLimits& limits = listen_.limits;
    const auto stop_run = [this](std::string cause) { runtime_->Abort(std::move(cause)); };
    broker_ = FEDAGG_TRY(mqtt::Adapter::Start(*services_, limits.stall_timeout, limits.budget,
                                              *gate_, *runtime_, stop_run, signalled_.get_token()));
    LogInfo("taking clients of the run '{}' through the broker at {}", services_->topics.run_id(),
            services_->broker.address.ToString());
  }
  if (waits) LogInfo("waiting for a command, such as 'fedagg ctl start {}'", folder_.string());
  return {};
}

Status Server::Run() {
  const Status outcome = runtime_->Run();
  if (const auto ending = runtime_->Ending(); ending && broker_ != nullptr)
    broker_->Announce(*ending, shutdown_timeout_, signalled_.get_token());
  if (const auto& failure = runtime_->evaluation_failure(); failure && outcome.ok()) {
    LogWarning(
        "done, but every evaluation of the final model failed ({}); the model and the records are "
        "in {}",
        *failure, folder_.string());
  } else if (runtime_->has_model()) {
    outcome.ok() ? LogInfo("done: the model and the records are in {}", folder_.string())
                 : LogInfo("to resume, give --out {}", folder_.string());
  }
  Close(outcome);
  return outcome;
}

void Server::Close(const Status& outcome) {
  listener_.reset();
  broker_.reset();
  if (site_ != nullptr) site_->Close();
  if (runtime_) runtime_->Release(outcome);
  site_.reset();
}

}  // namespace fedagg::cli
