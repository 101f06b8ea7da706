#include "server/runtime/runtime.h"

#include <algorithm>
#include <future>
#include <utility>

#include "core/concurrency/ticker.h"
#include "core/log/log.h"
#include "server/coordinator/round_queries.h"
#include "server/selection/profile.h"
#include "server/transport/app_settings.h"

namespace fedagg {
namespace {

constexpr Duration kFolderCheckInterval = std::chrono::milliseconds(500);

std::optional<CoordinatorState> SavedState(const RunSetup& setup) {
  if (!setup.checkpoint) return std::nullopt;
  return setup.checkpoint->manifest.run_state;
}

GlobalModel TakeFirstModel(RunSetup& setup) {
  if (!setup.checkpoint) return {std::move(setup.initial_model)};
  const Manifest& manifest = setup.checkpoint->manifest;
  return {setup.checkpoint->model, {manifest.run_state.round, manifest.model_digest}};
}

std::string DescribeMethod(const Pipeline& pipeline, const RunPlan& plan) {
  std::string method = pipeline.DescribeWithOptimizer();
  if (!plan.secure) return method;
  const std::optional<size_t> bucket = plan.secure->bucket;
  return fmt::format("secure aggregation{}, then {}",
                     bucket ? fmt::format(" with buckets of {}", *bucket) : "", method);
}

// A fit's examples and metrics have no noise. They are dropped before anything can use or show
// them.
void WithholdFigures(Answer& answer) {
  if (auto* response = std::get_if<TaskResponse>(&answer)) {
    response->examples = 1;
    response->values.clear();
  }
}

Result<GlobalModel> WithRecordHash(Result<GlobalModel> ending, const std::string& hash) {
  if (ending.ok()) ending->record_hash = hash;
  return ending;
}

}  // namespace

Runtime::Runtime(RunSetup setup)
    : budget_(setup.aggregation.budget),
      device_bytes_(setup.aggregation.backends.device_bytes),
      clock_(*setup.clock),
      observers_(std::move(setup.observers)),
      plan_(setup.plan),
      method_(DescribeMethod(setup.aggregation.pipeline, plan_)),
      settings_(setup.settings),
      coordinator_(plan_, clock_.Now(), SavedState(setup)),
      planner_(setup.planner),
      channels_(TakeFirstModel(setup), setup.compression, plan_, observers_),
      hooks_(std::move(setup.hooks), events_),
      writer_(setup, events_, observers_) {}

Status Runtime::Run() {
  AnnouncePlan();
  // A waiting run saves nothing, so without this check it would not notice that its folder is gone.
  std::optional<Ticker> folder_check(std::in_place, kFolderCheckInterval, [this] {
    if (const Status found = writer_.store().CheckStillAtPath(); !found.ok()) {
      writer_.FailRun(found.error());
    }
  });
  const std::function<void()> finish_work = [this] { FinishWork(); };
  while (!finish_) Handle(clock_.NextEvent(events_, coordinator_.NextWakeUp(), finish_work));
  evaluation_.request_stop();
  folder_check.reset();
  return End();
}

void Runtime::AnnouncePlan() {
  observers_.Notify(&RunObserver::OnPlan, plan_);
  writer_.Write([summary = Summary(RunState::kRunning)](RunStore& store, const RunMetadata&) {
    return store.SaveSummary(summary);
  });
}

void Runtime::Handle(QueuedEvent queued) {
  busy_since_ = Clock::now();
  TakeAttachments(queued);
  for (Effect& effect : Step(queued.event)) {
    std::visit([this](auto& what) { Do(std::move(what)); }, effect);
  }
  arrived_ = {};  // If no effect took the update, this frees its slot.
  busy_since_ = TimePoint::max();
}

// Applies what came with the event, before the coordinator sees the event.
void Runtime::TakeAttachments(QueuedEvent& queued) {
  if (const auto* joined = std::get_if<event::Joined>(&queued.event)) {
    if (!channels_.Add(*joined, std::move(queued.channel))) queued.event = event::TimePassed{};
  } else if (const auto* left = std::get_if<event::Left>(&queued.event)) {
    channels_.Remove(left->connection);
    observers_.Notify(&RunObserver::OnClientLeft);
  } else if (auto* replied = std::get_if<event::Replied>(&queued.event)) {
    const auto task = channels_.OnReplied(*replied);
    arrived_ = {std::move(queued.update), task ? task->base : nullptr};
    if (task && task->kind == TaskKind::kPlan) ReadOfferedPlan(*replied);
    if (task && task->kind == TaskKind::kFit && plan_.privacy) WithholdFigures(replied->answer);
  } else if (std::holds_alternative<event::ModelCommitted>(queued.event)) {
    channels_.SetModel(std::move(queued.committed));
    const std::lock_guard lock(mutex_);
    target_ = std::move(queued.target);
  } else if (const auto* aborted = std::get_if<event::Aborted>(&queued.event)) {
    // Stopping a run makes its hooks fail too. That must not end the wait for clients to leave.
    if (channels_.is_suspended() && aborted->state == RunState::kFailed) {
      queued.event = event::TimePassed{};
      return;
    }
    evaluation_.request_stop();
    channels_.SuspendAll();
  }
}

void Runtime::ReadOfferedPlan(event::Replied& replied) const {
  auto* response = std::get_if<TaskResponse>(&replied.answer);
  if (response == nullptr) return;
  if (Result<OfferedPlan> offer = planner_->ReadOffer(response->values); offer.ok()) {
    response->plan = std::make_shared<OfferedPlan>(*std::move(offer));
  } else {
    replied.answer = offer.error();
  }
}

std::vector<Effect> Runtime::Step(const Event& event) {
  const std::lock_guard lock(mutex_);
  return coordinator_.Step(clock_.Now(), event);
}

RunSummary Runtime::Summary(RunState state) const {
  return {.state = state,
          .rounds = plan_.rounds,
          .method = method_,
          .round = channels_.model().version.round,
          .settings = settings_,
          .record_hash = record_hash_};
}

// The writer queues calls for the hooks, so the wait goes through both threads in that order.
void Runtime::FinishWork() {
  const auto done = std::make_shared<std::promise<void>>();
  writer_.AfterWrites(
      [this, done](const Status&) { hooks_.AfterHooks([done] { done->set_value(); }); });
  done->get_future().wait();
}

Status Runtime::End() {
  writer_.Write(&RunStore::FlushFleet);
  writer_.AfterAuditLogEnds([this](const Result<std::string>& hash) {
    if (hash.ok()) record_hash_ = *hash;
  });
  const Status written = writer_.Finish();
  hooks_.Finish();
  channels_.Clear();
  const Status& finished = finish_->outcome;
  if (!channels_.is_suspended() && written.ok()) {
    ending_ = finished.ok() ? WithRecordHash(channels_.model(), record_hash_) : finished.error();
  }
  Status outcome = finished.ok() ? written : finished;
  if (outcome.ok() && finish_->all_left) outcome = writer_.store().MarkFinished();
  RunSummary summary = Summary(finish_->state);
  if (!outcome.ok()) summary.reason = outcome.error().message;
  if (!outcome.ok() && finished.ok()) summary.state = RunState::kFailed;
  const Status saved = writer_.store().SaveSummary(summary);
  return outcome.ok() ? saved : outcome;
}

bool Runtime::has_model() const {
  return writer_.store().has_checkpoint() && writer_.store().CheckStillAtPath().ok();
}

void Runtime::Release(Status outcome) {
  writer_.store().Unlock();
  commands_.Close(std::move(outcome));
}

void Runtime::Abort(std::string reason, RunState state) {
  events_.Post({event::Aborted{std::move(reason), state}});
}

Result<CommandResult> Runtime::Execute(Command command) {
  const CommandId id = commands_.Open();
  events_.Post({event::CommandReceived{id, command}});
  return commands_.Await(id);
}

Status Runtime::Stop() {
  events_.Post({event::StopRequested{}});
  return commands_.AwaitClose();
}

RunGauges Runtime::Gauges() const {
  const std::lock_guard lock(mutex_);
  return coordinator_.Gauges(clock_.Now());
}

LiveStatus Runtime::GetStatus() const {
  const std::lock_guard lock(mutex_);
  return {coordinator_.Snapshot(clock_.Now()), writer_.metadata(), method_};
}

SampledMetrics Runtime::Sample() const {
  SampledMetrics sample{.gauges = Gauges(),
                        .device_bytes = device_bytes_ != nullptr ? device_bytes_() : 0};
  const std::lock_guard lock(mutex_);
  sample.rounds = plan_.rounds;
  if (target_.store != nullptr) {
    const UpdateStore& store = *target_.store;
    sample.update_bytes_in_memory = store.uploads_held() * store.schema().byte_size();
    sample.update_bytes_spilled = store.uploads_spilled() * store.schema().byte_size();
  }
  return sample;
}

ConnectionId Runtime::OnJoined(std::shared_ptr<ClientChannel> channel, PeerInfo peer) {
  const ConnectionId connection{++last_connection_};
  events_.Post({.event = event::Joined{connection, std::move(peer.address), std::move(peer.name),
                                       std::move(peer.credential), std::move(peer.masking)},
                .channel = std::move(channel)});
  return connection;
}

void Runtime::OnReply(ConnectionId connection, Reply reply) {
  if (auto* response = std::get_if<TaskResponse>(&reply.answer)) {
    // The credential is removed here, so that nothing later can store it or show it.
    response->values.erase(kTokenProperty);
    response->conversion = reply.update.conversion;
    response->summary = reply.update.summary;
    response->mismatch = reply.update.mismatch;
  }
  events_.Post({event::Replied{connection, reply.task, std::move(reply.answer), reply.fetch},
                std::move(reply.update)});
}

void Runtime::OnLeft(event::Left left) { events_.Post({std::move(left)}); }

void Runtime::OnStillFetching() { events_.Post({event::StillFetching{}}); }

void Runtime::OnMessage(Direction direction, size_t bytes) {
  observers_.Notify(&RunObserver::OnMessage, direction, bytes);
}

void Runtime::Do(effect::Assign assign) {
  UploadTarget target = assign.kind == TaskKind::kFit ? target_ : UploadTarget();
  if (budget_) {
    target.max_model_bytes = budget_->max_model_bytes();
    // A robust rule compares the initial parameters of several clients. The budget has no memory
    // for them, so they go to files.
    if (assign.kind == TaskKind::kParameters && plan_.tolerated > 0) target.spill_folder = folder();
  }
  const ConnectionId connection = assign.connection;
  const TaskId id = assign.task;
  Result<Task> task = channels_.MakeTask(std::move(assign), std::move(target));
  if (!task.ok()) return events_.Post({event::Replied{connection, id, task.error()}});
  if (task->kind == TaskKind::kProperties) {
    task->app[app_key::kNodeKeys] = NamedKeys(plan_.selection);
  }
  if (planner_ != nullptr) planner_->AddToTask(*task);
  const std::shared_ptr<ClientChannel>& channel = channels_.at(connection);
  if (task->secure != nullptr && std::holds_alternative<secure::UnmaskRequest>(*task->secure)) {
    return writer_.AfterWrites([channel, task = *std::move(task)](const Status& written) mutable {
      if (written.ok()) channel->SendTask(std::move(task));  // See SaveUnmasking.
    });
  }
  if (!hooks_.RunsBefore(task->kind)) return channel->SendTask(*std::move(task));
  // The hooks must see the last attempt's record first, and they get it from the writer.
  writer_.AfterWrites([this, client = coordinator_.ClientOf(connection), connection, channel,
                       task = *std::move(task)](const Status&) mutable {
    hooks_.SendTask(std::move(client), connection, channel, std::move(task));
  });
}

// The client is told only after the last write. If it left first and the write then failed, the
// restarted run would wait for a client that has exited.
void Runtime::Do(const effect::Dismiss& dismiss) {
  auto ending =
      dismiss.outcome.ok() ? Result<GlobalModel>(channels_.model()) : dismiss.outcome.error();
  std::vector<std::shared_ptr<ClientChannel>> channels;
  channels.reserve(dismiss.connections.size());
  for (const ConnectionId id : dismiss.connections) channels.push_back(channels_.at(id));
  writer_.AfterAuditLogEnds([channels = std::move(channels),
                             ending = std::move(ending)](const Result<std::string>& hash) {
    for (const auto& channel : channels) {
      if (!hash.ok()) channel->Suspend();
      channel->SendRunEnd(hash.ok() ? WithRecordHash(ending, *hash) : ending);
    }
  });
}

void Runtime::Do(const effect::Disconnect& disconnect) {
  channels_.at(disconnect.connection)->Close(disconnect.reason);
}

void Runtime::Do(const effect::AdoptPlan& adopt) {
  Result<PlannedRun> planned = planner_->Adopt(adopt.text);
  if (!planned.ok()) return events_.Post({event::PlanChecked{planned.error()}});
  {
    const std::lock_guard lock(mutex_);
    plan_ = planned->plan;
    method_ = DescribeMethod(planned->pipeline, planned->plan);
    settings_ = planned->all_settings;
  }
  writer_.Replan(*std::move(planned));
  AnnouncePlan();
  events_.Post({event::PlanChecked{std::make_shared<const RunPlan>(plan_)}});
}

void Runtime::Do(effect::HoldParameters hold) {
  offered_[std::move(hold.client)] = std::move(arrived_.update.model);
}

void Runtime::Do(effect::AdoptInitialModel adopt) {
  if (channels_.model().values == nullptr) {
    const auto& client = adopt.run_state.fleet.initial_parameters_from;
    channels_.SetModel(
        {{client ? offered_.at(*client) : *Seal(*Model::Allocate(*Schema::Make({})))}});
    offered_.clear();
  }
  const size_t cohort = plan_.clients_per_round.value_or(
      std::max({channels_.size(), plan_.min_clients, plan_.rule_minimum}));
  writer_.Adopt(std::move(adopt), channels_.model().values, cohort);
}

void Runtime::Do(effect::AcceptUpdate accept) {
  writer_.Accept(std::move(accept), std::move(arrived_.update));
}

void Runtime::Do(effect::HoldUpdate hold) { held_[std::move(hold.client)] = std::move(arrived_); }

void Runtime::Do(effect::AcceptHeldUpdate accept) {
  auto [update, base] = std::move(held_.extract(accept.client).mapped());
  if (base == channels_.base()) base.reset();
  writer_.Accept({std::move(accept.client), accept.weight}, std::move(update), std::move(base));
}

void Runtime::Do(const effect::DropHeldUpdate& drop) { held_.erase(drop.client); }

void Runtime::Do(effect::AcceptMaskedStep accept) {
  writer_.Accept(accept, std::move(arrived_.update.model));
}

void Runtime::Do(effect::UnmaskSums sums) { writer_.Unmask(std::move(sums)); }

void Runtime::Do(effect::SaveUnmasking save) {
  writer_.Write([save = std::move(save)](RunStore& store, const RunMetadata&) {
    return store.SaveUnmasking(save.unmasking);
  });
}

void Runtime::Do(effect::SaveRelease save) {
  writer_.Write([save = std::move(save)](RunStore& store, const RunMetadata&) {
    return store.SaveRelease(save.entry);
  });
}

void Runtime::Do(effect::Aggregate aggregate) {
  writer_.Aggregate(std::move(aggregate), channels_.model().values);
}

void Runtime::Do(effect::EvaluateModel evaluate) {
  std::exchange(evaluation_, {}).request_stop();  // The last evaluation may still be running.
  hooks_.Evaluate(evaluate.task, channels_.model(), evaluation_.get_token());
}

void Runtime::Do(effect::SelectCohort request) {
  writer_.AfterWrites([this, request = std::move(request)](const Status&) mutable {
    hooks_.Select(std::move(request));
  });
}

void Runtime::Do(effect::DiscardUpdates) { writer_.DiscardUpdates(); }

void Runtime::Do(effect::ShowFleet show) {
  writer_.AfterWrites([this, show = std::move(show)](const Status&) {
    observers_.Notify(&RunObserver::OnFleet, show.strongest_first);
  });
}

void Runtime::Do(effect::SaveFleet save) {
  writer_.Write([save = std::move(save)](RunStore& store, const RunMetadata& metadata) mutable {
    return store.SaveFleet(std::move(save.record), metadata);
  });
}

void Runtime::Do(effect::SaveRound save) {
  evaluation_.request_stop();  // An evaluation that is overdue must not delay the hooks.
  if (!save.record.failure) evaluation_failure_ = WhyNoEvaluation(save.record);
  writer_.Write([this, save = std::move(save)](RunStore& store,
                                               const RunMetadata& metadata) mutable -> Status {
    FEDAGG_TRY(store.Stamp(save.record));
    FEDAGG_TRY(store.SaveRound(save.record, std::move(save.run_state), metadata));
    observers_.Notify(&RunObserver::OnAttempt, save.record);
    if (hooks_.hooks().on_round) hooks_.ReportRound(ToJson(save.record, metadata));
    return {};
  });
}

void Runtime::Do(effect::SaveEvaluation save) {
  observers_.Notify(&RunObserver::OnEvaluation, save.record.results);
  writer_.Write([save = std::move(save)](RunStore& store, const RunMetadata&) {
    return store.SaveEvaluation(save.record);
  });
}

void Runtime::Do(effect::KeepModel keep) {
  writer_.Write(
      [keep](RunStore& store, const RunMetadata&) { return store.KeepModel(keep.round); });
}

void Runtime::Do(effect::ReplyToCommand reply) {
  writer_.Write(&RunStore::FlushFleet);
  writer_.AfterWrites([this, reply = std::move(reply)](const Status& written) {
    commands_.Answer(reply.id, written.ok() ? reply.result : written.error());
  });
}

void Runtime::Do(const effect::LogLine& line) { Log(line.level, line.text); }

void Runtime::Do(effect::Finish finish) { finish_ = std::move(finish); }

}  // namespace fedagg
