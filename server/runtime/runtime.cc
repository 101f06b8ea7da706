#include "server/runtime/runtime.h"

#include <algorithm>
#include <utility>

#include "core/base/heap.h"
#include "core/base/log.h"
#include "core/base/text.h"
#include "core/base/units.h"
#include "server/runtime/report.h"

namespace fedagg {
namespace {

void LogModel(const Schema& schema, const Method& method) {
  size_t bytes = 0;
  for (const Segment& segment : schema.segments()) bytes += segment.columns * SizeOf(segment.dtype);
  const auto buffers = FindBuffers(method.buffers, schema);
  const size_t count = buffers.ok() ? std::ranges::count(*buffers, true) : 0;
  LogInfo("the model has {} in {}{}", Counted(schema.tensors().size(), "tensor"), FormatSize(bytes),
          count > 0 ? ", with " + Counted(count, "buffer") : "");
  for (const std::string& warning : method.WarningsFor(schema)) Log(LogLevel::kWarning, warning);
}

}  // namespace

Runtime::Runtime(RunSetup setup)
    : setup_(std::move(setup)), facts_{setup_.rule_name, {}, setup_.plan.rounds, setup_.plan.seed} {
  setup_.plan.rule = setup_.aggregation.method.Describe();
  setup_.plan.rule_minimum = setup_.aggregation.method.LeastUpdates();
  setup_.plan.has_initial_model = setup_.initial_model != nullptr;
  setup_.plan.server_evaluates = setup_.evaluate != nullptr;
  setup_.aggregation.deterministic = setup_.plan.deterministic;
  global_.values = std::move(setup_.initial_model);
  if (const auto& checkpoint = setup_.checkpoint) {
    const Manifest& manifest = checkpoint->manifest;
    global_ = {checkpoint->model, {manifest.progress.round, manifest.model_digest}};
  }
}

Status Runtime::Run() {
  worker_.emplace();
  if (setup_.evaluate) evaluator_.emplace();
  Coordinator coordinator(
      setup_.plan, Clock::now(),
      setup_.checkpoint ? std::optional(setup_.checkpoint->manifest.progress) : std::nullopt);
  while (!finish_) {
    Envelope envelope = inbox_.Take(coordinator.NextWakeUp()).value_or(Envelope{});
    Unpack(envelope);
    for (Effect& effect : coordinator.Step(Clock::now(), envelope.event)) {
      std::visit([this](auto& what) { Do(std::move(what)); }, effect);
    }
    upload_.reset();
  }
  evaluation_.request_stop();
  evaluator_.reset();
  worker_.reset();
  peers_.clear();
  FEDAGG_TRY(finish_->outcome);
  FEDAGG_TRY(health_);
  return finish_->all_left ? setup_.folder.MarkFinished() : Status();
}

void Runtime::Abort(std::string reason) { inbox_.Post({event::Aborted{std::move(reason)}}); }

ConnectionId Runtime::OnJoined(std::shared_ptr<Link> link, std::string peer) {
  const ConnectionId connection{++connections_};
  inbox_.Post({event::Joined{connection, std::move(peer)}, nullptr, std::move(link)});
  return connection;
}

void Runtime::OnReply(ConnectionId connection, Reply reply) {
  // A credential goes no further than this, so that nothing can store or show it.
  if (auto* report = std::get_if<Report>(&reply.answer)) report->values.erase(kTokenProperty);
  inbox_.Post(
      {event::Replied{connection, reply.task, std::move(reply.answer)}, std::move(reply.model)});
}

void Runtime::OnStillFetching() { inbox_.Post({event::StillFetching{}}); }

void Runtime::OnLeft(event::Left left) { inbox_.Post({std::move(left)}); }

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
    global_ = std::move(envelope.committed);
  } else if (std::holds_alternative<event::Aborted>(envelope.event)) {
    suspended_ = true;
    evaluation_.request_stop();
    for (const auto& [id, peer] : peers_) peer.link->Suspend();
  } else {
    upload_ = std::move(envelope.upload);
  }
}

bool Runtime::CanCarryModel(Link& link, std::string_view peer) const {
  const Status fits = global_.values != nullptr ? link.CheckFits(global_.values) : Status();
  if (fits.ok()) return true;
  LogWarning("turned away {}: {}", peer, fits.error().message);
  link.Close(fits.error().message);
  return false;
}

void Runtime::Do(effect::Assign assign) {
  Instruction instruction{assign.task, assign.kind, std::move(assign.config)};
  if (assign.kind == TaskKind::kFit || assign.kind == TaskKind::kEvaluate) {
    instruction.model = global_;
    instruction.store = store_;
  }
  peers_.at(assign.connection).link->Offer(std::move(instruction));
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

void Runtime::Do(effect::AdoptInitialModel adopt) {
  if (global_.values == nullptr) {
    global_.values = std::move(upload_);
    for (const auto& [id, peer] : peers_) CanCarryModel(*peer.link, peer.address);
  }
  LogModel(global_.values->schema(), setup_.aggregation.method);
  StoreLimits limits = LimitsFor(setup_.aggregation, global_.values->schema());
  limits.spill_folder = setup_.folder.path();
  limits.on_no_room = [this](const Error& error) { Abort(error.message); };
  store_ = UpdateStore::Make(global_.values->shared_schema(), std::move(limits));
  const RunPlan& plan = setup_.plan;
  const size_t cohort = plan.clients_per_round.value_or(
      std::max({peers_.size(), plan.min_clients, plan.rule_minimum}));
  worker_->Post([this, adopt = std::move(adopt), cohort, model = global_.values, store = store_] {
    auto made = Committer::Make(setup_.aggregation, store, cohort, setup_.folder);
    if (!made.ok()) return Conclude(adopt.task, {made.error()});
    committer_ = *std::move(made);
    const auto checkpoint = std::exchange(setup_.checkpoint, std::nullopt);
    Conclude(adopt.task, checkpoint ? committer_->Resume(*checkpoint)
                                    : committer_->Begin(model, adopt.progress));
  });
}

void Runtime::Do(effect::AcceptUpdate accept) {
  worker_->Post([this, accept = std::move(accept), update = std::move(upload_)] {
    committer_->Add(accept.client, accept.weight, update);
  });
}

void Runtime::Do(effect::Aggregate aggregate) {
  worker_->Post([this, aggregate = std::move(aggregate), global = global_.values] {
    Conclude(aggregate.task, committer_->Finish(*global, aggregate.progress));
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
  worker_->Post([this] { committer_->Discard(); });
}

void Runtime::Do(const effect::ShowFleet& show) {
  worker_->Post([this, table = FleetTable(show.strongest_first)] { setup_.print(table); });
}

void Runtime::Do(effect::SaveFleet save) {
  worker_->Post(
      [this, save = std::move(save)] { Survives(setup_.folder.SaveFleet(save.record, facts_)); });
}

void Runtime::Do(effect::SaveRound save) {
  // A steady fleet reuses the same freed memory each round. A changing one would scatter ever more.
  if (std::exchange(someone_left_, false)) worker_->Post(ReturnFreedMemory);
  worker_->Post([this, save = std::move(save)] {
    if (Survives(setup_.folder.SaveRound(save.record, save.progress, facts_))) {
      setup_.print(ProgressLine(save.record, facts_.rounds));
    }
  });
}

void Runtime::Do(const effect::Say& say) { Log(say.level, say.text); }

void Runtime::Do(effect::Finish finish) { finish_ = std::move(finish); }

void Runtime::Conclude(TaskId task, Commitment commitment) {
  if (committer_ != nullptr) facts_.backend = committer_->backend();
  if (commitment.model.ok()) {
    return inbox_.Post(
        {.event = event::ModelCommitted{task, std::move(commitment.rule), commitment.save_seconds},
         .committed = *std::move(commitment.model)});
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
