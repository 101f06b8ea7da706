#include "server/runtime/runtime.h"

#include <algorithm>
#include <utility>

#include "core/base/heap.h"
#include "core/base/log.h"
#include "core/base/text.h"
#include "core/base/ticker.h"
#include "core/base/units.h"
#include "core/tensor/safetensors.h"
#include "server/coordinator/verdicts.h"
#include "server/runtime/report.h"

namespace fedagg {
namespace {

constexpr Duration kFolderCheckInterval = std::chrono::milliseconds(500);

Error NeedsNames() {
  return Fail(
      "it takes tensors by position, but the initial model records no order. Match them by name, "
      "with fedagg.start_client and a get_parameters that returns a dict, or named=True. Or else: "
      "{}",
      kOrderAdvice);
}

RunSetup WithFullPlan(RunSetup setup) {
  setup.plan.rule = setup.aggregation.method.Describe();
  setup.plan.rule_minimum = setup.aggregation.method.LeastUpdates();
  setup.plan.tolerated = setup.aggregation.method.tolerated;
  setup.plan.weight_cap = setup.aggregation.method.rule.linear_weight_cap;
  setup.plan.has_initial_model = setup.initial_model != nullptr;
  setup.plan.server_evaluates = setup.evaluate != nullptr;
  return setup;
}

RunFacts FirstFacts(const RunSetup& setup) {
  const Backends& backends = setup.aggregation.backends;
  const bool has_choice = backends.cpu != nullptr && backends.gpu != nullptr;
  return {.rule = setup.rule_name,
          .backend = has_choice                ? "auto"
                     : backends.cpu != nullptr ? "cpu"
                                               : "cuda",
          .rounds = setup.plan.rounds,
          .seed = setup.plan.seed,
          .backend_reason = has_choice ? "both are timed once there is a model" : backends.why,
          .figure = setup.plan.goal.figure};
}

}  // namespace

Runtime::Runtime(RunSetup setup)
    : setup_(WithFullPlan(std::move(setup))),
      coordinator_(
          setup_.plan, Clock::now(),
          setup_.checkpoint ? std::optional(setup_.checkpoint->manifest.progress) : std::nullopt),
      facts_(FirstFacts(setup_)) {
  setup_.aggregation.deterministic = setup_.plan.deterministic;
  setup_.aggregation.spill_folder = setup_.folder.path();
  setup_.aggregation.on_no_room = [this](const Error& error) { Abort(error.message); };
  global_.values = std::move(setup_.initial_model);
  if (const auto& checkpoint = setup_.checkpoint) {
    const Manifest& manifest = checkpoint->manifest;
    global_ = {checkpoint->model, {manifest.progress.round, manifest.model_digest}};
  }
}

Status Runtime::Run() {
  worker_.emplace();
  if (setup_.evaluate) evaluator_.emplace();
  worker_->Post([this, summary = Summary(RunState::kRunning)] {
    Survives(setup_.folder.SaveSummary(summary));
  });
  // A run that is waiting saves nothing, and so would not notice that its folder is gone.
  std::optional<Ticker> folder_check(std::in_place, kFolderCheckInterval, [this] {
    const Status ours = setup_.folder.CheckIsOurs();
    if (!ours.ok()) worker_->Post([this, ours] { Survives(ours); });
  });
  while (!finish_) {
    Envelope envelope = inbox_.Take(coordinator_.NextWakeUp()).value_or(Envelope{});
    busy_since_ = Clock::now();
    Unpack(envelope);
    for (Effect& effect : Step(envelope.event)) {
      std::visit([this](auto& what) { Do(std::move(what)); }, effect);
    }
    upload_ = {};
    busy_since_ = TimePoint::max();
  }
  evaluation_.request_stop();
  evaluator_.reset();
  folder_check.reset();
  worker_.reset();
  peers_.clear();
  return End();
}

std::vector<Effect> Runtime::Step(const Event& event) {
  const std::lock_guard lock(mutex_);
  return coordinator_.Step(Clock::now(), event);
}

RunSummary Runtime::Summary(RunState state) const {
  return {state,
          {},
          setup_.plan.rounds,
          setup_.aggregation.method.DescribeWithOptimizer(),
          global_.version.round};
}

Status Runtime::End() {
  Survives(setup_.folder.FlushFleet(facts_));
  Status outcome = finish_->outcome.ok() ? health_ : finish_->outcome;
  if (outcome.ok() && finish_->all_left) outcome = setup_.folder.MarkFinished();
  RunSummary summary = Summary(finish_->state);
  if (!outcome.ok()) summary.reason = outcome.error().message;
  if (!outcome.ok() && finish_->outcome.ok()) summary.state = RunState::kFailed;
  const Status saved = setup_.folder.SaveSummary(summary);
  return outcome.ok() ? saved : outcome;
}

std::optional<Result<GlobalModel>> Runtime::Ending() const {
  if (suspended_ || !health_.ok()) return std::nullopt;
  return finish_->outcome.ok() ? Result<GlobalModel>(global_) : finish_->outcome.error();
}

void Runtime::Release(Status outcome) {
  setup_.folder.Unlock();
  orders_.Close(std::move(outcome));
}

void Runtime::Abort(std::string reason, RunState state) {
  inbox_.Post({event::Aborted{std::move(reason), state}});
}

Result<Accomplishment> Runtime::Command(Order order) {
  const OrderId id = orders_.Open();
  inbox_.Post({event::Ordered{id, order}});
  return orders_.Await(id);
}

Status Runtime::Stop() {
  inbox_.Post({event::StopOrdered{}});
  return orders_.AwaitClose();
}

Pulse Runtime::TakePulse() const {
  const std::lock_guard lock(mutex_);
  return coordinator_.TakePulse(Clock::now());
}

Outlook Runtime::Observe() const {
  const std::lock_guard lock(mutex_);
  return {coordinator_.Describe(Clock::now()), facts_,
          setup_.aggregation.method.DescribeWithOptimizer()};
}

std::string Runtime::ExposeMetrics(MetricsScope scope) {
  Gauges gauges{.pulse = TakePulse(),
                .rounds = setup_.plan.rounds,
                .device_bytes = device_bytes_ != nullptr ? device_bytes_() : 0};
  if (const std::lock_guard lock(mutex_); target_.store != nullptr) {
    const UpdateStore& store = *target_.store;
    gauges.update_bytes_in_memory = store.uploads_held() * store.schema().byte_size();
    gauges.update_bytes_spilled = store.uploads_spilled() * store.schema().byte_size();
  }
  return metrics_.Expose(gauges, scope);
}

ConnectionId Runtime::OnJoined(std::shared_ptr<Link> link, std::string peer) {
  const ConnectionId connection{++connections_};
  inbox_.Post({event::Joined{connection, std::move(peer)}, {}, std::move(link)});
  return connection;
}

void Runtime::OnReply(ConnectionId connection, Reply reply) {
  if (auto* report = std::get_if<Report>(&reply.answer)) {
    // A credential goes no further than this, so that nothing can store or show it.
    report->values.erase(kTokenProperty);
    report->conversion = reply.update.conversion;
    report->summary = reply.update.summary;
    report->misfit = reply.update.misfit;
  }
  inbox_.Post({event::Replied{connection, reply.task, std::move(reply.answer), reply.fetch},
               std::move(reply.update)});
}

void Runtime::OnStillFetching() { inbox_.Post({event::StillFetching{}}); }

void Runtime::OnLeft(event::Left left) { inbox_.Post({std::move(left)}); }

void Runtime::OnMessage(Direction direction, size_t bytes) { metrics_.OnMessage(direction, bytes); }

void Runtime::Unpack(Envelope& envelope) {
  if (const auto* joined = std::get_if<event::Joined>(&envelope.event)) {
    if (suspended_) envelope.link->Suspend();
    if (CanCarryModel(*envelope.link, joined->peer)) {
      peers_[joined->connection] = {std::move(envelope.link), joined->peer};
    } else {
      envelope.event = event::TimePassed{};
    }
  } else if (const auto* left = std::get_if<event::Left>(&envelope.event)) {
    peers_.erase(left->connection);
    someone_left_ = true;
  } else if (std::holds_alternative<event::ModelCommitted>(envelope.event)) {
    const bool has_new_layout =
        global_.values->shared_schema() != envelope.committed.values->shared_schema();
    global_ = std::move(envelope.committed);
    encodings_.clear();
    if (has_new_layout) TurnAwayThoseThatCannotCarryModel();
    const std::lock_guard lock(mutex_);
    target_ = std::move(envelope.target);
  } else if (std::holds_alternative<event::Aborted>(envelope.event)) {
    suspended_ = true;
    evaluation_.request_stop();
    for (const auto& [id, peer] : peers_) peer.link->Suspend();
  } else if (const auto* replied = std::get_if<event::Replied>(&envelope.event)) {
    upload_ = std::move(envelope.upload);
    TimeAnswer(*replied);
  }
}

void Runtime::TimeAnswer(const event::Replied& replied) {
  const auto peer = peers_.find(replied.connection);
  if (peer == peers_.end() || !peer->second.task || peer->second.task->id != replied.task) return;
  const OpenTask task = *std::exchange(peer->second.task, std::nullopt);
  metrics_.OnAnswered(task.kind, Clock::now() - task.assigned - replied.fetch, replied.fetch);
}

Encoding Runtime::EncodingFor(const Link& link, TaskKind kind) {
  const Encoder encode = link.encoder();
  if (encode == nullptr) return nullptr;
  Encoding& encoding = encodings_[encode];
  if (encoding == nullptr) {
    const TimePoint start = Clock::now();
    encoding = encode(global_);
    metrics_.OnPrepared(kind, Clock::now() - start);
  }
  return encoding;
}

bool Runtime::CanCarryModel(Link& link, std::string_view peer) const {
  const Status fits = global_.values != nullptr ? link.CheckFits(global_.values) : Status();
  if (fits.ok()) return true;
  LogWarning("turned away {}: {}", peer, fits.error().message);
  link.Close(fits.error().message);
  return false;
}

void Runtime::TurnAwayThoseThatCannotCarryModel() const {
  for (const auto& [id, peer] : peers_) CanCarryModel(*peer.link, peer.address);
}

void Runtime::Do(effect::Assign assign) {
  Instruction instruction{assign.task, assign.kind, std::move(assign.config)};
  Peer& peer = peers_.at(assign.connection);
  if (CarriesModel(assign.kind)) {
    if (!global_.values->schema().ordered() && !peer.link->takes_names()) {
      return inbox_.Post({event::Replied{assign.connection, assign.task, NeedsNames()}});
    }
    instruction.model = global_;
    instruction.encoding = EncodingFor(*peer.link, assign.kind);
  }
  if (assign.kind == TaskKind::kFit) instruction.target = target_;
  if (const auto& budget = setup_.aggregation.budget) {
    instruction.target.max_model_bytes = budget->max_model_bytes();
    // A robust rule compares the parameters of several clients, which a budget has no memory for.
    if (assign.kind == TaskKind::kParameters && setup_.plan.tolerated > 0) {
      instruction.target.spill_folder = setup_.folder.path();
    }
  }
  peer.task = {assign.task, assign.kind, Clock::now()};
  peer.link->Offer(std::move(instruction));
}

// It follows the last save: were that lost, a run that is started again would need its clients.
void Runtime::Do(const effect::Dismiss& dismiss) {
  worker_->Post(
      [this, link = peers_.at(dismiss.connection).link,
       ending = dismiss.outcome.ok() ? Result<GlobalModel>(global_) : dismiss.outcome.error()] {
        if (!health_.ok()) link->Suspend();
        link->Dismiss(ending);
      });
}

void Runtime::Do(const effect::Disconnect& disconnect) {
  peers_.at(disconnect.connection).link->Close(disconnect.reason);
}

void Runtime::Do(effect::HoldParameters hold) {
  offered_[std::move(hold.client)] = std::move(upload_.model);
}

void Runtime::Do(effect::AdoptInitialModel adopt) {
  if (global_.values == nullptr) {
    const auto& client = adopt.progress.fleet.initial_parameters_from;
    global_.values = client ? offered_.at(*client) : *Seal(*Model::Allocate(*Schema::Make({})));
    offered_.clear();
    TurnAwayThoseThatCannotCarryModel();
  }
  const RunPlan& plan = setup_.plan;
  const size_t cohort = plan.clients_per_round.value_or(
      std::max({peers_.size(), plan.min_clients, plan.rule_minimum}));
  worker_->Post([this, adopt = std::move(adopt), cohort, model = global_.values] {
    setup_.aggregation.expected_updates = cohort;
    const auto checkpoint = std::exchange(setup_.checkpoint, std::nullopt);
    Conclude(adopt.task,
             checkpoint ? committer_.Resume(*checkpoint) : committer_.Begin(model, adopt.progress));
  });
}

void Runtime::Do(effect::AcceptUpdate accept) {
  worker_->Post([this, accept = std::move(accept), update = std::move(upload_)] {
    committer_.Add(accept.client, accept.weight, update);
  });
}

void Runtime::Do(effect::Aggregate aggregate) {
  worker_->Post([this, aggregate = std::move(aggregate), global = global_.values] {
    Conclude(aggregate.task, committer_.Finish(*global, aggregate.progress));
  });
}

void Runtime::Do(effect::EvaluateModel evaluate) {
  std::exchange(evaluation_, {}).request_stop();  // The last one may have outlived its round.
  evaluator_->Post([this, evaluate, model = setup_.folder.ModelOf(evaluate.round),
                    stop = evaluation_.get_token()] {
    Result<ScalarMap> metrics = setup_.evaluate(model, evaluate.round, stop);
    ServerEvaluation evaluation;
    if (metrics.ok()) {
      evaluation.metrics = *std::move(metrics);
    } else {
      evaluation.failure = metrics.error().message;
    }
    inbox_.Post({event::ModelEvaluated{evaluate.task, std::move(evaluation)}});
  });
}

void Runtime::Do(effect::DiscardUpdates) {
  worker_->Post([this] { committer_.Discard(); });
}

void Runtime::Do(const effect::ShowFleet& show) {
  worker_->Post([this, table = FleetTable(show.strongest_first)] { setup_.print(table); });
}

void Runtime::Do(effect::SaveFleet save) {
  worker_->Post(
      [this, save = std::move(save)] { Survives(setup_.folder.SaveFleet(save.record, facts_)); });
}

void Runtime::Do(effect::SaveRound save) {
  if (!save.record.failure) evaluation_failure_ = WhyNoEvaluation(save.record);
  // A steady fleet reuses the same freed memory each round. A changing one would scatter ever more.
  if (std::exchange(someone_left_, false)) worker_->Post(ReturnFreedMemory);
  worker_->Post([this, save = std::move(save)] {
    if (Survives(setup_.folder.SaveRound(save.record, save.progress, facts_))) {
      metrics_.OnAttempt(save.record);
      setup_.print(ProgressLine(save.record, facts_.rounds));
    }
  });
}

void Runtime::Do(effect::SaveEvaluation save) {
  metrics_.OnEvaluation(save.record.tally);
  worker_->Post(
      [this, save = std::move(save)] { Survives(setup_.folder.SaveEvaluation(save.record)); });
}

void Runtime::Do(effect::KeepModel keep) {
  worker_->Post([this, keep] { Survives(setup_.folder.KeepModel(keep.round)); });
}

void Runtime::Do(effect::Acknowledge acknowledge) {
  worker_->Post([this, acknowledge = std::move(acknowledge)] {
    Survives(setup_.folder.FlushFleet(facts_));
    orders_.Answer(acknowledge.id, health_.ok() ? acknowledge.result : health_.error());
  });
}

void Runtime::Do(const effect::Say& say) { Log(say.level, say.text); }

void Runtime::Do(effect::Finish finish) { finish_ = std::move(finish); }

void Runtime::Conclude(TaskId task, Commitment commitment) {
  if (!committer_.backend().empty()) {
    const std::lock_guard lock(mutex_);
    facts_.backend = committer_.backend();
    facts_.backend_reason = committer_.backend_reason();
  }
  if (const auto seconds = commitment.aggregate_seconds) {
    metrics_.OnAggregated(facts_.rule, facts_.backend, *seconds);
  }
  if (commitment.save_seconds) metrics_.OnCheckpoint(*commitment.save_seconds);
  if (commitment.model.ok()) {
    inbox_.Post({.event = event::ModelCommitted{task, std::move(commitment.rule),
                                                commitment.save_seconds.value_or(0)},
                 .committed = *std::move(commitment.model),
                 .target = std::move(commitment.target)});
    Survives(setup_.folder.Publish());  // Clients are fetching the model meanwhile.
    return;
  }
  const Error& error = commitment.model.error();
  if (commitment.recourse == Recourse::kStop) Survives(error);
  inbox_.Post(
      {event::AggregationFailed{task, error.message, commitment.recourse == Recourse::kAskAgain}});
}

// The first failure stops the run.
bool Runtime::Survives(const Status& status) {
  if (!status.ok() && health_.ok()) {
    health_ = status;
    Abort(status.error().message);
  }
  return status.ok();
}

}  // namespace fedagg
