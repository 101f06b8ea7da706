// How the coordinator tells what it is waiting for: to the log, and to those who ask.

#include <algorithm>

#include <fmt/ranges.h>

#include "core/text/text.h"
#include "core/text/units.h"
#include "server/coordinator/coordinator.h"
#include "server/coordinator/early_stopping.h"

namespace fedagg {
namespace {

constexpr size_t kMaxNamed = 5;

ClientState StateOf(const Connection& connection) {
  if (!connection.introduced) return ClientState::kJoining;
  if (connection.task) return ClientState::kBusy;
  return connection.profile.unmet ? ClientState::kIneligible : ClientState::kIdle;
}

std::string NamesOf(const std::set<ConnectionId>& ids, const ClientRegistry& fleet) {
  std::vector<std::string_view> names;
  for (auto id = ids.begin(); id != ids.end() && names.size() < kMaxNamed; ++id) {
    names.emplace_back(fleet.connections().at(*id).name);
  }
  const size_t more = ids.size() - names.size();
  return fmt::format("{}{}", fmt::join(names, ", "),
                     more == 0 ? "" : fmt::format(" and {} more", more));
}

}  // namespace

RunGauges Coordinator::Gauges(TimePoint now) const {
  RunGauges pulse{.phase = phase_,
                  .phase_seconds = Seconds(now - phase_start_),
                  .round = model_round_,
                  .ending = IsEnding()};
  for (const auto& [id, connection] : fleet_.connections()) {
    ++pulse.clients.at(static_cast<size_t>(StateOf(connection)));
  }
  pulse.clients.back() = fleet_.absent();
  return pulse;
}

RunSnapshot Coordinator::Describe(TimePoint now) const {
  RunSnapshot situation{.pulse = Gauges(now), .state = State(), .fleet = fleet_.WholeRecord()};
  if (!outcome_.ok()) situation.reason = outcome_.error().message;
  if (phase_ != Phase::kFinished) situation.waiting_for = WaitingFor();
  if (deadline_) situation.seconds_left = std::max(0.0, Seconds(EndOfWait() - now));
  if (IsInAttempt(phase_)) situation.open_attempt = AttemptUpTo(now);
  for (const auto& [id, connection] : fleet_.connections()) {
    ClientStatus& attendance = situation.connected[connection.name];
    attendance = {.state = StateOf(connection)};
    if (!connection.task) continue;
    attendance.task = connection.task->kind;
    attendance.task_seconds = Seconds(now - connection.task->assigned);
  }
  return situation;
}

RoundRecord Coordinator::AttemptUpTo(TimePoint now) const {
  RoundRecord record = *attempt_;
  PhaseSeconds& seconds = record.seconds;
  (phase_ == Phase::kFitting       ? seconds.fit
   : phase_ == Phase::kAggregating ? seconds.aggregate
   : phase_ == Phase::kEvaluating  ? seconds.evaluate
                                   : seconds.wait) += Seconds(now - phase_start_);
  for (TaskSpan& span : record.timeline) {
    if (span.end == TaskEnd::kOpen) span.execute = Seconds(now - attempt_start_) - span.start;
  }
  return record;
}

RunState Coordinator::State() const {
  if (phase_ < Phase::kDraining) return RunState::kRunning;
  if (!outcome_.ok()) return failed_state_;
  return IsComplete(progress_, plan_) ? RunState::kComplete : RunState::kStopped;
}

TimePoint Coordinator::EndOfWait() const {
  return std::min({*deadline_, redials_.deadline().value_or(TimePoint::max()),
                   stop_deadline_.value_or(TimePoint::max())});
}

void Coordinator::Remind() {
  if (!deadline_ || now_ < next_reminder_) return;
  Say(LogLevel::kInfo, "waiting for {} ({} left)", WaitingFor(),
      FormatDuration(EndOfWait() - now_));
  next_reminder_ = now_ + std::clamp(now_ - phase_start_, kFirstReminder, kLastReminder);
}

std::string Coordinator::WaitingFor() const {
  if (redials_.deadline()) return Pluralize(redials_.missing(), "client") + " to dial again";
  if (!awaited_.empty()) {
    const TaskKind kind = fleet_.connections().at(*awaited_.begin()).task->kind;
    return fmt::format("{} from {}", NameOf(kind), NamesOf(awaited_, fleet_));
  }
  if (server_evaluation_) return "the --evaluate-command";
  switch (phase_) {
    case Phase::kIdle:
      return "a command from 'fedagg ctl'";
    case Phase::kGathering:
      return fmt::format("clients: {} of {} connected", fleet_.size(), plan_.min_clients);
    case Phase::kSurveying:
      return "clients' names";
    case Phase::kFetching:
      if (fleet_.size() >= plan_.rule_minimum)
        return "a client that can give the initial parameters";
      return fmt::format("clients: {} needs {}; {}", plan_.rule, plan_.rule_minimum,
                         DescribeFleet());
    case Phase::kAdopting:
      return "the first model to be ready";
    case Phase::kForming:
      return fmt::format("clients for round {}: {}; {}", attempt_->round, obstacle_.value_or(""),
                         DescribeFleet());
    case Phase::kFitting:
      return *cut_off_.begin() + " to come back";
    case Phase::kPolling:
      return NamesOf(unpolled_, fleet_) + " to finish an earlier task";
    case Phase::kDraining:
      return Pluralize(fleet_.size(), "client") + " to finish and leave";
    default:
      return fmt::format("the model of round {} to be made and saved", attempt_->round);
  }
}

}  // namespace fedagg
