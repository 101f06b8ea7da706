#include "server/server.h"

#include <atomic>
#include <ctime>
#include <mutex>

#include <fmt/chrono.h>

#include "core/log/log.h"
#include "server/config/privacy_setup.h"
#include "server/config/recorded_flags.h"
#include "server/config/resources.h"
#include "server/config/resume.h"
#include "server/config/settings.h"
#include "server/config/settle.h"
#include "server/coordinator/early_stopping.h"
#include "server/flower_app/app_planner.h"
#include "server/http/admin_server.h"
#include "server/observe/metrics.h"
#include "server/runtime/evaluate_command.h"
#include "server/runtime/runtime.h"
#include "server/store/memory_store.h"
#include "server/store/verify.h"

namespace fedagg {
namespace {

std::optional<size_t> BytesOf(const SealedModel& model) {
  if (model == nullptr || model->schema().tensors().empty()) return std::nullopt;
  return model->schema().byte_size();
}

size_t MaxUpdates(const RunPlan& plan) {
  if (!plan.clients_per_round) return plan.max_clients;
  return plan.selection.Invitations(*plan.clients_per_round);
}

// The flag whose limit a run has reached, if it has nothing left to do.
std::optional<std::string_view> ReachedLimit(const RunPlan& plan, const CoordinatorState& state) {
  if (plan.wait_for_commands || state.unevaluated) return std::nullopt;
  if (plan.privacy && !plan.privacy->AllowsAnother(plan.earlier.loss)) return "--dp-epsilon";
  if (!IsComplete(state, plan)) return std::nullopt;
  return state.round >= plan.rounds ? "--rounds" : "--patience";
}

// The result has no model if the settings name none.
Result<InitialModel> InitialModelOf(const ServerConfig& config) {
  if (config.initial_parameters != nullptr) return InitialModel::Of(config.initial_parameters);
  return config.initial_model ? InitialModel::Read(*config.initial_model) : InitialModel();
}

Result<std::unique_ptr<Authenticator>> MakeAuthenticator(const ServerConfig& config) {
  auto authenticator = FEDAGG_TRY(Authenticator::Make(config.security));
  const std::optional<std::string>& token = config.http.admin_token;
  if (token && !authenticator->allows_anonymous() &&
      authenticator->Authenticate({*token}, "").ok()) {
    return Fail("--admin-token-file holds a client's token: an admin needs one of its own");
  }
  return authenticator;
}

void LogSetup(const RunSetup& setup) {
  const Pipeline& pipeline = setup.aggregation.pipeline;
  const Backends& backends = setup.aggregation.backends;
  std::string where;
  for (const Backend* backend : {backends.cpu.get(), backends.gpu.get()}) {
    if (backend == nullptr) continue;
    where +=
        fmt::format("{}{} ({})", where.empty() ? "" : " or ", backend->name(), backend->Describe());
  }
  const std::filesystem::path& folder = setup.store->path();
  LogInfo("rule {}, on {}{}", setup.plan.asks_for_plan ? "to come from the app" : setup.plan.rule,
          where, folder.empty() ? "" : "; run folder " + folder.string());
  if (pipeline.optimizer) LogInfo("optimizer {}", pipeline.optimizer->description);
}

class ServerImpl final : public Server {
 public:
  ServerImpl(ServerConfig config, ServerHooks hooks)
      : config_(std::move(config)), hooks_(std::move(hooks)) {}

  ~ServerImpl() override {
    Close(Fail("the server did not start"));
    // Run may return before the call of Interrupt that has ended it does, so wait for that call.
    const std::lock_guard lock(interrupt_mutex_);
  }

  // Everything that can be checked without the run folder is checked before the folder is touched.
  Status Prepare(const std::vector<TransportFactory>& factories) {
    if (config_.flower.app) planner_ = FEDAGG_TRY(AppPlanner::Open(config_));
    Pipeline pipeline = FEDAGG_TRY(SettleConfig(config_));
    for (const TransportFactory& make : factories) {
      auto transport = FEDAGG_TRY(make(config_));
      if (transport != nullptr) transports_.push_back(std::move(transport));
    }
    authenticator_ = FEDAGG_TRY(MakeAuthenticator(config_));
    // The limit is measured before any model is loaded, because the budget counts the models
    // itself.
    const MemoryLimit memory_limit = MemoryLimit::Tightest();
    InitialModel initial = FEDAGG_TRY(InitialModelOf(config_));
    config_.initial_parameters.reset();
    const bool may_resume = config_.out && Exists(*config_.out / kCheckpointsFolder);
    FEDAGG_TRY(CheckSourceOfFirstModel(config_, initial.model != nullptr || may_resume));
    if (initial.model != nullptr) {
      const std::vector<bool> buffers =
          FEDAGG_TRY(pipeline.ChooseBuffers(initial.model->schema(), ReaderOf(*initial.model)));
      if (const auto& frozen = config_.compression.frozen; !frozen.empty()) {
        FEDAGG_TRY(FindFrozen(frozen, initial.model->shared_schema(), buffers));
      }
    }
    if (!config_.is_simulation) max_connections_ = FEDAGG_TRY(FitToOpenFiles(config_));
    FitToMemory(config_, memory_limit);
    const bool has_folder = config_.out || !config_.is_simulation;
    OpenStore store = has_folder ? FEDAGG_TRY(OpenFolder(initial, pipeline)) : KeepInMemory();
    MakeSetup(std::move(pipeline), std::move(initial.model), std::move(store));
    return {};
  }

  const std::filesystem::path& folder() const override { return folder_; }
  std::optional<uint64_t> resumed_after() const override { return resumed_after_; }
  bool resumes_at_evaluation() const override { return resumes_at_evaluation_; }

  bool IsAlreadyComplete() const override {
    if (!reached_limit_) return false;
    LogInfo("the run is complete already; a higher {} would go on with it", *reached_limit_);
    return true;
  }

  Status Start() override {
    setup_->aggregation.backends = FEDAGG_TRY(hooks_.open_backends(config_.backend));
    if (needs_cpu_) setup_->aggregation.backends.why = "auto takes the CPU for a repeatable run";
    LogSetup(*setup_);
    LogPrivacy(config_, resumed_after_.value_or(0));
    if (config_.flower.app && !config_.flower.supernodes) {
      LogInfo("SuperNodes cannot join, because there is no --supernodes");
    }
    runtime_.emplace(*std::move(setup_));
    setup_.reset();
    has_runtime_ = true;
    if (!config_.is_simulation || config_.http.address) {
      admin_ = FEDAGG_TRY(http::AdminServer::Open(config_.http, *runtime_, metrics_));
      url_ = admin_->url();
    }
    context_.emplace(
        config_, *runtime_, *authenticator_, max_connections_, model_bytes_,
        [this](std::string reason) { runtime_->Abort(std::move(reason)); },
        interrupted_.get_token(), folder_, planner_ != nullptr ? &planner_->app() : nullptr);
    for (const auto& transport : transports_) {
      FEDAGG_TRY(transport->Start(*context_));
      if (!address_) address_ = transport->address();
    }
    if (config_.plan.wait_for_commands) {
      LogInfo("waiting for a command, such as 'fedagg ctl start {}'", folder_.string());
    }
    return {};
  }

  Status Run() override {
    const Status outcome = runtime_->Run();
    if (const auto& ending = runtime_->ending()) {
      for (const auto& transport : transports_) transport->OnRunEnded(*ending);
    }
    LogOutcome(outcome);
    Close(outcome);
    return outcome;
  }

  SealedModel model() const override {
    if (runtime_) return runtime_->model().values;
    return setup_->checkpoint ? setup_->checkpoint->model : setup_->initial_model;
  }

  Result<std::string> ReadRounds() const override {
    return runtime_ ? runtime_->store().ReadRounds() : setup_->store->ReadRounds();
  }

  bool Interrupt(std::string reason, RunState state) override {
    if (!has_runtime_) return false;
    const std::lock_guard lock(interrupt_mutex_);
    runtime_->Abort(std::move(reason), state);
    interrupted_.request_stop();
    return true;
  }

  std::optional<Address> address() const override { return address_; }
  const std::string& url() const override { return url_; }
  LiveStatus GetStatus() const override { return runtime_->GetStatus(); }
  bool IsStuckFor(Duration time) const override { return runtime_->IsStuckFor(time); }

  std::string ExposeMetrics() override {
    return metrics_.Expose(runtime_->Sample(), MetricsScope::kAll);
  }

 private:
  struct OpenStore {
    std::unique_ptr<RunStore> store;
    std::optional<Checkpoint> checkpoint;
    Settings settings;  // Those that the run began with.
    std::filesystem::path spill_folder;
  };

  // Replaces `pipeline` if the folder holds the plan of a Flower app.
  Result<OpenStore> OpenFolder(const InitialModel& initial, Pipeline& pipeline) {
    auto folder = std::make_unique<RunFolder>(FEDAGG_TRY(
        RunFolder::Open(config_.out.value_or(NewRunFolderName()), config_.keep_checkpoints)));
    folder_ = folder->path();
    std::optional<Checkpoint> checkpoint = FEDAGG_TRY(folder->Load());
    if (planner_ != nullptr && checkpoint && FEDAGG_TRY(planner_->Resume(*checkpoint, config_))) {
      pipeline = FEDAGG_TRY(SettleConfig(config_));
    }
    FEDAGG_TRY(CheckSourceOfFirstModel(config_, initial.model != nullptr || checkpoint));
    config_.plan.seed = FEDAGG_TRY(BeginOrResume(config_, initial, *folder, checkpoint));
    if (planner_ != nullptr) folder->SetPlan({}, planner_->record());
    if (config_.plan.privacy || config_.plan.secure) {
      FEDAGG_TRY(VerifyDisclosures(folder->path()).In("what this run has revealed is unknown"));
    }
    config_.plan.earlier = FEDAGG_TRY(folder->LoadDisclosures());
    if (checkpoint && folder->IsFinished()) {
      reached_limit_ = ReachedLimit(config_.plan, checkpoint->manifest.run_state);
    }
    if (!reached_limit_) FEDAGG_TRY(folder->RecordStart(ToRecord(config_)));
    Settings settings = folder->settings();
    return OpenStore{std::move(folder), std::move(checkpoint), std::move(settings), folder_};
  }

  OpenStore KeepInMemory() {
    config_.plan.seed = *config_.seed;
    std::error_code ignored;  // If there is no such folder, only a spill fails.
    return {.store = std::make_unique<MemoryStore>(),
            .spill_folder = std::filesystem::temp_directory_path(ignored)};
  }

  void MakeSetup(Pipeline pipeline, SealedModel initial_model, OpenStore open) {
    model_bytes_ = BytesOf(open.checkpoint ? open.checkpoint->model : initial_model);
    if (open.checkpoint) {
      const CoordinatorState& state = open.checkpoint->manifest.run_state;
      resumed_after_ = state.round;
      resumes_at_evaluation_ = state.unevaluated.has_value();
      initial_model.reset();
    }
    config_.plan.has_initial_model = initial_model != nullptr;
    RunSetup& setup = setup_.emplace(
        RunSetup{.plan = config_.plan,
                 .compression = config_.compression,
                 .rule_name = config_.pipeline.rule,
                 .settings = DescribeRun(config_, std::move(open.settings)),
                 .aggregation = {.pipeline = std::move(pipeline),
                                 .estimate = hooks_.estimate_costs,
                                 .budget = config_.memory_budget,
                                 .deterministic = IsRepeatable(config_),
                                 .arrive_together = config_.is_simulation,
                                 .max_updates = MaxUpdates(config_.plan),
                                 .is_asynchronous = config_.plan.concurrency.has_value(),
                                 .is_secure = config_.IsSecure(),
                                 .codecs = config_.compression.Codecs(),
                                 .frozen = config_.compression.frozen,
                                 .spill_folder = std::move(open.spill_folder)},
                 .initial_model = std::move(initial_model),
                 .store = std::move(open.store),
                 .checkpoint = std::move(open.checkpoint),
                 .hooks = config_.hooks,
                 .observers = hooks_.observers,
                 .clock = hooks_.clock != nullptr ? hooks_.clock : &real_clock_});
    // The metrics come first, so that they include a round before anyone else announces it.
    setup.observers.insert(setup.observers.begin(), &metrics_);
    if (config_.evaluate_command) {
      setup.hooks.evaluate = EvaluateWith(*config_.evaluate_command, folder_);
    }
    setup.planner = planner_.get();
    if (planner_ != nullptr) planner_->SetBase(config_, setup.settings);
  }

  void LogOutcome(const Status& outcome) const {
    if (const std::string& hash = runtime_->record_hash(); !hash.empty()) {
      LogInfo("the run's record ends with the hash {}", hash);
    }
    if (const auto& failure = runtime_->evaluation_failure(); failure && outcome.ok()) {
      LogWarning("done, but every evaluation of the final model failed ({}){}", *failure,
                 folder_.empty() ? "" : "; the model and the records are in " + folder_.string());
    } else if (runtime_->has_model()) {
      outcome.ok() ? LogInfo("done: the model and the records are in {}", folder_.string())
                   : LogInfo("to resume, give --out {}", folder_.string());
    }
  }

  // Frees the ports and the folder first, and only then answers a command to stop. So whoever gave
  // that command can start another server at once.
  void Close(const Status& outcome) {
    for (auto& transport : transports_) transport.reset();
    transports_.clear();
    if (admin_ != nullptr) admin_->Close();
    if (runtime_) runtime_->Release(outcome);
    admin_.reset();
  }

  ServerConfig config_;
  const bool needs_cpu_ = NeedsCpu(config_);  // Set before SettleConfig replaces the choice.
  const ServerHooks hooks_;
  Metrics metrics_{config_.pipeline.rule};
  RealClock real_clock_;
  std::mutex interrupt_mutex_;
  std::stop_source interrupted_;

  // Prepare sets these.
  std::unique_ptr<AppPlanner> planner_;  // Null without a Flower app.
  std::unique_ptr<Authenticator> authenticator_;
  size_t max_connections_ = 0;
  std::optional<size_t> model_bytes_;
  std::filesystem::path folder_;
  std::optional<uint64_t> resumed_after_;
  bool resumes_at_evaluation_ = false;
  std::optional<std::string_view> reached_limit_;  // Set if the folder's run is over for good.
  std::optional<RunSetup> setup_;                  // Start makes the runtime from it.

  // Start sets these.
  std::optional<Runtime> runtime_;
  std::atomic<bool> has_runtime_ = false;
  std::optional<TransportContext> context_;
  std::optional<Address> address_;
  std::string url_;
  std::unique_ptr<http::AdminServer> admin_;

  std::vector<std::unique_ptr<Transport>> transports_;
};

}  // namespace

std::filesystem::path NewRunFolderName() {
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

Result<std::unique_ptr<Server>> Server::Create(ServerConfig config, ServerHooks hooks,
                                               const std::vector<TransportFactory>& transports) {
  auto server = std::make_unique<ServerImpl>(std::move(config), std::move(hooks));
  FEDAGG_TRY(server->Prepare(transports));
  return server;
}

}  // namespace fedagg
