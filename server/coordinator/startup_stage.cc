#include "server/coordinator/startup_stage.h"

#include <algorithm>
#include <utility>

#include "core/text/units.h"
#include "server/coordinator/fleet_status.h"
#include "server/coordinator/task_results.h"
#include "server/coordinator/tasks.h"

namespace fedagg {

StartupStage::StartupStage(const RunPlan& plan, StepContext& step, ClientRegistry& clients,
                           Membership& membership, RunProgress& progress)
    : RunStage(step, Phase::kGathering, plan.join_timeout),
      plan_(plan),
      step_(step),
      clients_(clients),
      membership_(membership),
      progress_(progress),
      join_deadline_(step.now() + plan.join_timeout),
      plan_vote_(plan, step, clients) {}

void StartupStage::AdvancePhase() {
  if (phase() == Phase::kGathering) return AdvanceGathering();
  if (phase() == Phase::kSurveying) return AdvanceSurveying();
  if (phase() == Phase::kPlanning) return AdvancePlanning();
  if (phase() == Phase::kFetching) return AdvanceFetching();
}

void StartupStage::AdvanceGathering() {
  if (clients_.size() >= plan_.min_clients) {
    timer().Enter(Phase::kSurveying, plan_.properties_timeout);
    for (const auto& [id, connection] : clients_.connections()) {
      if (!connection.introduced) awaited_.insert(id);
    }
  } else if (timer().expired()) {
    EndRun(Fail("only {} of {} clients joined within the --join-timeout of {}", clients_.size(),
                plan_.min_clients, FormatDuration(plan_.join_timeout)));
  }
}

void StartupStage::GatherAgain() {
  awaited_.clear();
  timer().Enter(Phase::kGathering, join_deadline_ - step_.now());
}

void StartupStage::AdvanceSurveying() {
  if (clients_.size() < plan_.min_clients) return GatherAgain();
  if (!timer().ShouldEnd(awaited_.empty(), clients_.reconnects())) return;
  if (plan_.asks_for_plan) {
    awaited_.clear();
    return timer().Enter(Phase::kPlanning, plan_.round_timeout);
  }
  if (Status surveyed = membership_.OnSurveyed(); !surveyed.ok()) {
    if (timer().expired()) EndRun(std::move(surveyed));
    return;
  }
  AnnounceFleet();
  awaited_.clear();
  for (const auto& [id, connection] : clients_.connections()) {
    if (!connection.profile.unmet && clients_.History(connection.name).trains) {
      membership_.quorum().Expect(connection.name);
    }
  }
  progress_.OnGathered();
  if (progress_.has_model()) return Finish();
  if (plan_.has_initial_model || progress_.is_resumed()) return AdoptInitialModel();
  if (!parameters_) parameters_.emplace(plan_.tolerated);
  timer().Enter(Phase::kFetching, plan_.round_timeout);
}

// The adopted plan may need more clients, so gathering starts again after it.
void StartupStage::AdvancePlanning() {
  if (!plan_.asks_for_plan) return GatherAgain();
  if (plan_vote_.is_decided() || !plan_vote_.Advance(timer().expired())) return;
  if (clients_.size() < plan_.min_clients) return GatherAgain();
  if (Status decided = plan_vote_.Decide(); !decided.ok()) EndRun(std::move(decided));
}

void StartupStage::AnnounceFleet() {
  for (const std::string& warning : MissingKeyWarnings(clients_, plan_.selection)) {
    step_.Warn("{}", warning);
  }
  for (const ConnectionId id : awaited_) {
    const Connection& silent = *clients_.Find(id);
    step_.Warn("{} at {} told no properties within {}; it gets no task until it does", silent.name,
               silent.peer, FormatDuration(plan_.properties_timeout));
  }
  step_.Emit(ListFleet(clients_));
}

void StartupStage::AdvanceFetching() {
  if (timer().expired()) {
    for (const ConnectionId id : std::exchange(awaited_, {})) {
      OnParametersFailed(clients_.Find(id)->name, NoAnswerWithin(plan_.round_timeout));
    }
  }
  const bool skipped_busy_client = AskForParameters();
  if (!awaited_.empty()) return;
  if (parameters_->usable() < parameters_->wanted()) {
    // A busy client may still report its properties. And if the rule needs more clients anyway, it
    // costs nothing to wait until they join.
    const bool too_few = plan_.tolerated > 0 &&
                         clients_.size() < std::min(parameters_->wanted(), plan_.rule_minimum);
    if ((skipped_busy_client || too_few) && !timer().expired()) return;
    if (clients_.size() < plan_.min_clients) return GatherAgain();
  }
  ChooseInitialParameters();
}

// Asks the first clients in the membership's order, and one more for each client that gives nothing
// usable. Each request gets a whole --round-timeout. Returns true if it skipped a busy client.
bool StartupStage::AskForParameters() {
  const auto has_enough = [this] {
    return parameters_->usable() + awaited_.size() >= parameters_->wanted();
  };
  if (has_enough()) return false;  // This saves sorting the clients.
  bool skipped_busy_client = false;
  for (const std::string& name : membership_.ParameterSources()) {
    if (has_enough()) break;
    if (parameters_->WasAsked(name)) continue;
    Connection& connection = *clients_.Find(name);
    if (connection.task) {
      skipped_busy_client = true;
      continue;
    }
    parameters_->OnAsked(name);
    timer().RestartTimeout(plan_.round_timeout);
    SendTask(step_, connection, TaskKind::kParameters);
    awaited_.insert(connection.id);
  }
  return skipped_busy_client;
}

void StartupStage::OnParametersFailed(const std::string& name, const std::string& reason) {
  step_.Warn("no initial parameters from {}: {}", name, reason);
  parameters_->OnFailed(name, reason);
}

void StartupStage::ChooseInitialParameters() {
  const auto choice = parameters_->Choose();
  if (!choice.ok()) return EndRun(choice.error());
  for (const std::string& warning : choice->warnings) step_.Warn("{}", warning);
  if (choice->client) {
    step_.Info("took the initial parameters from {}", *choice->client);
    clients_.SetInitialParametersFrom(*choice->client);
  } else {
    step_.Info(
        "with no initial parameters, round 1 starts from an empty list, and its updates settle the "
        "layout");
  }
  starts_empty_ = !choice->client;
  AdoptInitialModel();
}

void StartupStage::AdoptInitialModel() {
  timer().Enter(Phase::kAdopting, std::nullopt);
  commit_ = step_.NewTaskId();
  step_.Emit(effect::AdoptInitialModel{*commit_, progress_.StateToSave()});
  step_.Emit(effect::SaveFleet{clients_.UnsavedRecord()});
}

void StartupStage::OnJoined(Connection& connection) {
  if (phase() == Phase::kSurveying) awaited_.insert(connection.id);
}

void StartupStage::OnLeft(const Connection& connection, const std::string& reason) {
  plan_vote_.OnLeft(connection);
  if (awaited_.erase(connection.id) == 0 || phase() != Phase::kFetching) return;
  OnParametersFailed(connection.name, "disconnected: " + reason);
  parameters_->OnDisconnected(connection.name);
}

bool StartupStage::OnAnswer(Connection& connection, const OpenTask& task, const Answer& answer) {
  if (task.kind == TaskKind::kPlan) return plan_vote_.OnAnswer(connection, answer);
  if (awaited_.erase(connection.id) == 0) return false;
  if (task.kind != TaskKind::kParameters) return true;
  if (const auto* response = std::get_if<TaskResponse>(&answer)) {
    parameters_->OnOffered(connection.name, response->summary);
    step_.Emit(effect::HoldParameters{connection.name});
  } else if (std::holds_alternative<NotImplemented>(answer)) {
    step_.Info("{} has no initial parameters", connection.name);
    parameters_->OnNotImplemented();
  } else {
    OnParametersFailed(connection.name, WhyUnusable(task.kind, answer));
  }
  return true;
}

void StartupStage::OnModelCommitted(const event::ModelCommitted& committed) {
  if (commit_ != committed.task) return;
  progress_.OnFirstModel(starts_empty_);
  Finish();
}

void StartupStage::OnAggregationFailed(const event::AggregationFailed& failed) {
  if (commit_ == failed.task) EndRun(Error{failed.reason});
}

// A run that ends without an error gives the model to its clients, so it waits for the commit.
void StartupStage::Interrupt(const std::string&, bool run_failed) {
  if (run_failed || phase() != Phase::kAdopting) EndRun();
}

std::string StartupStage::WaitingFor() const {
  if (!awaited_.empty()) return ListOpenTasks(awaited_, clients_);
  if (phase() == Phase::kGathering) {
    return fmt::format("clients: {} of {} connected", clients_.size(), plan_.min_clients);
  }
  if (phase() == Phase::kSurveying) return "clients' names";
  if (phase() == Phase::kPlanning) return plan_vote_.WaitingFor();
  if (phase() == Phase::kAdopting) return "the first model to be ready";
  if (clients_.size() >= plan_.rule_minimum) return "a client that can give the initial parameters";
  return fmt::format("clients: {} needs {}; {}", plan_.rule, plan_.rule_minimum,
                     DescribeFleet(clients_, plan_.selection));
}

}  // namespace fedagg
