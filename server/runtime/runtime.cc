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

// Decoding updates faster than the worker folds them would only cost memory.
constexpr size_t kFoldBacklogBytes = size_t{64} << 20;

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
  setup_.plan.rule = setup_.method.Describe();
  setup_.plan.rule_minimum = setup_.method.LeastUpdates();
  setup_.plan.has_initial_model = setup_.initial_model != nullptr;
}

Status Runtime::Run() {
  worker_.emplace();
  Coordinator coordinator(setup_.plan, Clock::now());
  while (!outcome_) {
    Envelope envelope = inbox_.Take(coordinator.NextWakeUp()).value_or(Envelope{});
    Unpack(envelope);
    for (Effect& effect : coordinator.Step(Clock::now(), envelope.event)) {
      std::visit([this](auto& what) { Do(std::move(what)); }, effect);
    }
    upload_.reset();
  }
  worker_.reset();
  links_.clear();
  return outcome_->ok() ? disk_ : *outcome_;
}

void Runtime::Abort(std::string reason) { inbox_.Post({event::Aborted{std::move(reason)}}); }

ConnectionId Runtime::OnJoined(std::shared_ptr<Link> link, std::string peer) {
  const ConnectionId connection{++connections_};
  inbox_.Post({event::Joined{connection, std::move(peer)}, nullptr, std::move(link)});
  return connection;
}

void Runtime::OnReply(ConnectionId connection, Reply reply) {
  // A credential goes no further than this, so that nothing can store or show it.
  if (auto* report = std::get_if<Report>(&reply.answer)) report->values.erase("fedagg_token");
  inbox_.Post(
      {event::Replied{connection, reply.task, std::move(reply.answer)}, std::move(reply.model)});
}

void Runtime::OnLeft(ConnectionId connection, std::string reason) {
  inbox_.Post({event::Left{connection, std::move(reason)}});
}

void Runtime::Unpack(Envelope& envelope) {
  if (const auto* joined = std::get_if<event::Joined>(&envelope.event)) {
    links_[joined->connection] = std::move(envelope.link);
  } else if (const auto* left = std::get_if<event::Left>(&envelope.event)) {
    links_.erase(left->connection);
    someone_left_ = true;
  } else if (std::holds_alternative<event::ModelCommitted>(envelope.event)) {
    global_ = std::move(envelope.model);
  } else {
    upload_ = std::move(envelope.model);
  }
}

void Runtime::Do(effect::Assign assign) {
  Instruction instruction{assign.task, assign.kind, std::move(assign.config)};
  if (assign.kind == TaskKind::kFit || assign.kind == TaskKind::kEvaluate) {
    instruction.model = global_;
    instruction.store = store_;
  }
  links_.at(assign.connection)->Offer(std::move(instruction));
}

void Runtime::Do(effect::Dismiss dismiss) { links_.at(dismiss.connection)->Dismiss(); }

void Runtime::Do(const effect::Disconnect& disconnect) {
  links_.at(disconnect.connection)->Close(disconnect.reason);
}

void Runtime::Do(effect::AdoptInitialModel adopt) {
  SealedModel model = std::move(setup_.initial_model ? setup_.initial_model : upload_);
  LogModel(model->schema(), setup_.method);
  store_ =
      UpdateStore::Make(model->shared_schema(),
                        setup_.method.IsLinear() ? std::optional(kFoldBacklogBytes) : std::nullopt);
  const RunPlan& plan = setup_.plan;
  const size_t cohort = plan.clients_per_round.value_or(
      std::max({links_.size(), plan.min_clients, plan.rule_minimum}));
  worker_->Post([this, adopt, cohort, model = std::move(model), store = store_] {
    auto dispatcher =
        Dispatcher::Make(setup_.method, setup_.backends, store, cohort, setup_.estimate);
    if (!dispatcher.ok()) {
      return inbox_.Post({event::AggregationFailed{adopt.task, dispatcher.error().message}});
    }
    dispatcher_ = *std::move(dispatcher);
    facts_.backend = dispatcher_->backend();
    Commit(adopt.task, 0, {model});
  });
}

void Runtime::Do(effect::AcceptUpdate accept) {
  worker_->Post([this, accept = std::move(accept), update = std::move(upload_)] {
    dispatcher_->Add(accept.client, accept.weight, update);
  });
}

void Runtime::Do(effect::Aggregate aggregate) {
  worker_->Post([this, aggregate, global = global_] { Finish(aggregate, *global); });
}

void Runtime::Do(effect::DiscardUpdates) {
  worker_->Post([this] { dispatcher_->Discard(); });
}

void Runtime::Do(const effect::ShowFleet& show) {
  worker_->Post([this, table = FleetTable(show.strongest_first)] { setup_.print(table); });
}

void Runtime::Do(effect::SaveFleet save) {
  worker_->Post(
      [this, save = std::move(save)] { Saved(setup_.folder.SaveFleet(save.record, facts_)); });
}

void Runtime::Do(effect::SaveRound save) {
  // A steady fleet reuses the same freed memory each round. A changing one would scatter ever more.
  if (std::exchange(someone_left_, false)) worker_->Post(ReturnFreedMemory);
  worker_->Post([this, save = std::move(save)] {
    if (Saved(setup_.folder.SaveRound(save.record, facts_))) {
      setup_.print(ProgressLine(save.record, facts_.rounds));
    }
  });
}

void Runtime::Do(const effect::Say& say) { Log(say.level, say.text); }

void Runtime::Do(effect::Finish finish) { outcome_ = std::move(finish.outcome); }

void Runtime::Finish(effect::Aggregate aggregate, const Model& global) {
  auto [result, backend, recourse] = dispatcher_->Finish(global);
  facts_.backend = backend;
  if (result.ok()) return Commit(aggregate.task, aggregate.round, *std::move(result));
  if (recourse == Recourse::kStop) Abort(result.error().message);
  inbox_.Post({event::AggregationFailed{aggregate.task, result.error().message,
                                        recourse == Recourse::kAskAgain}});
}

void Runtime::Commit(TaskId task, uint64_t round, Aggregate aggregate) {
  const TimePoint start = Clock::now();
  const Status status = setup_.folder.SaveModel(*aggregate.model, round);
  if (!Saved(status)) return inbox_.Post({event::AggregationFailed{task, status.error().message}});
  inbox_.Post({event::ModelCommitted{task,
                                     {std::move(aggregate.kept), std::move(aggregate.scores)},
                                     Seconds(Clock::now() - start)},
               std::move(aggregate.model)});
}

// The first failure to write ends the run.
bool Runtime::Saved(const Status& status) {
  if (!status.ok() && disk_.ok()) {
    disk_ = status;
    Abort(status.error().message);
  }
  return status.ok();
}

}  // namespace fedagg
