#include "server/coordinator/coordinator.h"

#include <algorithm>
#include <utility>

#include "core/text/text.h"
#include "core/text/units.h"
#include "server/coordinator/fleet_status.h"
#include "server/coordinator/poll_stage.h"
#include "server/coordinator/rounds/async_round.h"
#include "server/coordinator/rounds/secure_round.h"
#include "server/coordinator/rounds/sync_round.h"
#include "server/coordinator/shutdown_stage.h"
#include "server/coordinator/startup_stage.h"
#include "server/coordinator/tasks.h"

namespace fedagg {
namespace {

// While clients gather, a new count is logged after this delay. Clients that join together then
// cause only one line.
constexpr Duration kJoinReminderDelay = std::chrono::milliseconds(500);

ClientRegistry TakeClients(std::optional<CoordinatorState>& saved, TimePoint now) {
  if (!saved) return ClientRegistry({}, {}, {0, now});
  return ClientRegistry(std::move(saved->fleet), std::move(saved->journal),
                        {saved->connected, now});
}

std::optional<std::set<std::string>> MembersOf(const std::optional<CoordinatorState>& saved) {
  if (!saved) return std::nullopt;
  return std::set(saved->members.begin(), saved->members.end());
}

}  // namespace

template <typename NewStage, typename... Args>
NewStage& Coordinator::Start(Args&&... args) {
  stage_ = std::make_unique<NewStage>(std::forward<Args>(args)...);
  return static_cast<NewStage&>(*stage_);
}

template <typename SomeStage>
SomeStage* Coordinator::StageAs() const {
  return dynamic_cast<SomeStage*>(stage_.get());
}

Coordinator::Coordinator(RunPlan plan, TimePoint now, std::optional<CoordinatorState> saved)
    : plan_(std::move(plan)),
      step_(now),
      clients_(TakeClients(saved, now)),
      membership_(Membership::Make(plan_, clients_, MembersOf(saved))),
      admission_(plan_, step_, clients_, *membership_),
      progress_(plan_, step_, clients_, *membership_, std::move(saved)),
      pool_(plan_, step_, clients_, *membership_),
      commands_(plan_, step_, clients_, progress_) {
  if (plan_.wait_for_commands) {
    Start<IdleStage>(step_);
  } else if (progress_.IsComplete()) {
    EndRun();
  } else {
    Start<StartupStage>(plan_, step_, clients_, *membership_, progress_);
  }
  stage_->timer().RemindWithin({});
}

std::vector<Effect> Coordinator::Step(TimePoint now, const Event& event) {
  if (stage_->phase() == Phase::kFinished) return {};
  step_.set_now(now);
  const size_t connected = clients_.size();
  if (now >= termination_.deadline()) Interrupt("stopped by a command");
  std::visit([this](const auto& happened) { On(happened); }, event);
  do {
    stage_->Advance();
  } while (ReplaceStageIfEnded());

  PhaseTimer& timer = stage_->timer();
  if (timer.phase() == Phase::kGathering && clients_.size() != connected) {
    timer.RemindWithin(kJoinReminderDelay);
  }
  if (timer.TakeReminder()) {
    step_.Info("waiting for {} ({} left)", WaitingFor(), FormatDuration(*EndOfWait() - now));
  }
  return step_.TakeEffects();
}

void Coordinator::On(const event::Joined& joined) {
  Connection* connection = admission_.OnJoined(joined);
  if (connection == nullptr) return;
  if (StageAs<ShutdownStage>() == nullptr) SendTask(step_, *connection, TaskKind::kProperties);
  stage_->OnJoined(*connection);
}

void Coordinator::On(const event::Left& left) {
  const Connection* connection = clients_.Find(left.connection);
  if (connection == nullptr) return;
  if (!termination_.is_immediate()) step_.Warn("{} left: {}", connection->name, left.reason);
  admission_.OnLeft(*connection, left, *stage_);
}

void Coordinator::On(const event::StillFetching&) {
  if (auto* shutdown = StageAs<ShutdownStage>()) shutdown->ExtendWait();
}

void Coordinator::On(const event::Replied& replied) {
  Connection* connection = clients_.Find(replied.connection);
  const auto task = connection != nullptr ? CloseTask(step_, *connection, replied) : std::nullopt;
  if (!task) return;
  const bool was_awaited = stage_->OnAnswer(*connection, *task, replied.answer);
  if (task->kind == TaskKind::kProperties) {
    // Properties are never late. They are used until the run shuts down.
    if (StageAs<ShutdownStage>() != nullptr) return;
    admission_.OnProperties(*connection, replied.answer, progress_.round() + 1, *stage_);
  } else if (!was_awaited && !plan_.HasSecretCohorts()) {
    const std::string& name = connection->name;
    RecordLateAnswer(step_, name, clients_.ChangeHistory(name), *task, replied.answer);
    auto* round = StageAs<Round>();
    if (round != nullptr) {
      round->OnLateAnswer(name);
    } else {
      progress_.OnLateAnswer(name);
    }
  }
}

void Coordinator::On(const event::PlanChecked& checked) {
  if (stage_->phase() != Phase::kPlanning) return;
  if (checked.plan.ok()) {
    plan_ = **checked.plan;
  } else {
    termination_.SetError(checked.plan.error());
    EndRun();
  }
}

void Coordinator::On(const event::Aborted& aborted) {
  // The outcome is final once the shutdown has begun.
  if (StageAs<ShutdownStage>() == nullptr) termination_.SetError({aborted.reason}, aborted.state);
  Interrupt(aborted.reason);
}

void Coordinator::On(const event::CommandReceived& received) {
  if (!commands_.Open(received, termination_.is_requested())) return;
  const Command::Kind kind = *commands_.current();
  const bool needs_clients =
      kind == Command::kStart || (kind != Command::kSave && !progress_.has_gathered());

  // A model that awaits its evaluation is on disk already, and adopting it would need clients.
  if (!needs_clients && (progress_.has_model() || progress_.awaits_evaluation())) {
    return StartNextStage();
  }
  StartupStage& startup = Start<StartupStage>(plan_, step_, clients_, *membership_, progress_);
  if (!needs_clients && progress_.is_resumed()) startup.AdoptInitialModel();
}

void Coordinator::On(const event::StopRequested&) {
  if (termination_.is_requested()) return;
  step_.Info("command: stop");
  if (!stage_->HasOpenWork()) return EndRun();
  termination_.StopBy(step_.now() + plan_.shutdown_timeout);
}

void Coordinator::Interrupt(const std::string& reason) {
  termination_.StopNow();
  stage_->Interrupt(reason, !termination_.outcome().ok());
  ReplaceStageIfEnded();
}

// Returns true if the stage had ended.
bool Coordinator::ReplaceStageIfEnded() {
  const std::optional<RunStage::End>& end = stage_->end();
  if (!end) return false;
  if (!end->outcome.ok()) termination_.SetError(end->outcome.error());
  if (end->ends_run) {
    EndRun();
  } else if (progress_.awaits_evaluation()) {
    StartRound().Resume(termination_.is_immediate());
  } else {
    StartNextStage();
  }
  return true;
}

void Coordinator::StartNextStage() {
  commands_.ReplyIfDone();
  if (termination_.is_requested() || (!plan_.wait_for_commands && progress_.IsComplete())) {
    return EndRun();
  }
  const std::optional<Command::Kind> command = commands_.current();
  if (!plan_.wait_for_commands || command == Command::kTrain) {
    StartRound().Begin();
  } else if (command == Command::kSync || command == Command::kEval) {
    Start<PollStage>(plan_, step_, clients_, commands_, progress_.round());
  } else {
    if (command == Command::kSave) commands_.FinishSave();
    Start<IdleStage>(step_);
  }
}

Round& Coordinator::StartRound() {
  const Round::Parts parts{plan_, step_, clients_, *membership_, progress_};
  if (plan_.concurrency) return Start<AsyncRound>(parts, pool_);
  if (plan_.secure) return Start<SecureRound>(parts);
  return Start<SyncRound>(parts);
}

void Coordinator::EndRun() {
  termination_.StopNow();
  pool_.Abandon();
  commands_.OnRunEnded(termination_.outcome());
  Start<ShutdownStage>(
      plan_, step_, clients_,
      ShutdownStage::Ending{.outcome = termination_.outcome(),
                            .state = termination_.FinalState(progress_.IsComplete()),
                            .saves_fleet = progress_.has_attempted()});
}

std::optional<TimePoint> Coordinator::NextWakeUp() const {
  const std::optional<TimePoint> end = EndOfWait();
  if (!end) return std::nullopt;
  return std::min({*end, stage_->timer().next_reminder(), stage_->NextAction()});
}

std::optional<TimePoint> Coordinator::EndOfWait() const {
  const std::optional<TimePoint> end = stage_->timer().EndOfWait();
  if (!end) return std::nullopt;
  return std::min(*end, termination_.deadline());
}

std::string Coordinator::WaitingFor() const {
  if (!stage_->timer().waits_for_reconnects()) return stage_->WaitingFor();
  return Pluralize(clients_.reconnects().missing(), "client") + " to dial again";
}

NamedClient Coordinator::ClientOf(ConnectionId connection) const {
  const std::string& name = clients_.connections().at(connection).name;
  return {name, clients_.History(name)};
}

RunGauges Coordinator::Gauges(TimePoint now) const {
  return {.phase = stage_->phase(),
          .phase_seconds = stage_->timer().SecondsAt(now),
          .round = progress_.model_round(),
          .clients = CountByState(clients_),
          .ending = termination_.is_requested(),
          .privacy = progress_.privacy().Describe(),
          .has_secret_cohorts = plan_.HasSecretCohorts()};
}

RunSnapshot Coordinator::Snapshot(TimePoint now) const {
  RunSnapshot snapshot{.gauges = Gauges(now),
                       .fleet = clients_.WholeRecord(),
                       .connected = ClientStatuses(clients_, now)};
  if (plan_.HasSecretCohorts()) {
    for (auto& [name, status] : snapshot.connected) {
      if (status.task == TaskKind::kFit) status = {ClientState::kIdle};
    }
  }
  if (const auto* shutdown = StageAs<ShutdownStage>()) snapshot.state = shutdown->state();
  if (const auto* round = StageAs<Round>()) snapshot.open_attempt = round->RecordAt(now);
  if (!termination_.outcome().ok()) snapshot.reason = termination_.outcome().error().message;
  if (stage_->phase() != Phase::kFinished) snapshot.waiting_for = WaitingFor();
  if (const auto end = EndOfWait()) snapshot.seconds_left = std::max(0.0, Seconds(*end - now));
  return snapshot;
}

}  // namespace fedagg
