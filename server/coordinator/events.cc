// How the coordinator records each event. What follows from them is in coordinator.cc.

#include <algorithm>
#include <utility>

#include "core/text/text.h"
#include "server/coordinator/coordinator.h"
#include "server/coordinator/task_results.h"
#include "server/selection/fit_time_estimates.h"

namespace fedagg {

using enum LogLevel;

void Coordinator::On(const event::Joined& joined) {
  if (fleet_.Find(joined.connection) != nullptr) return;
  // Until it tells its name, it may be the successor of one that is dead without our knowing.
  if (fleet_.size() >= 2 * plan_.max_clients) {
    Say(kWarning, "turned away {}: {}", joined.peer, Full());
    effects_.emplace_back(effect::Disconnect{joined.connection, Full()});
    return;
  }
  Connection& connection = fleet_.Add(joined.connection, joined.peer);
  connection.proven_name = joined.name;
  if (phase_ == Phase::kDraining) {
    redials_.OnJoined(now_);
    Dismiss(connection.id);
  } else {
    Assign(connection, TaskKind::kProperties);
  }
}

void Coordinator::On(const event::Left& left) {
  const Connection* connection = fleet_.Find(left.connection);
  if (connection == nullptr) return;
  if (phase_ != Phase::kDraining && !interrupted_) {
    Say(kWarning, "{} left: {}", connection->name, left.reason);
  }
  if (left.redials && connection->introduced) redials_.OnLost(now_, connection->task.has_value());
  Forget(*connection, left.reason);
}

void Coordinator::On(const event::StillFetching&) {
  if (phase_ == Phase::kDraining) deadline_ = now_ + plan_.shutdown_timeout;
}

void Coordinator::On(const event::Replied& replied) {
  Connection* connection = fleet_.Find(replied.connection);
  if (connection == nullptr || !connection->task || connection->task->id != replied.task) return;
  OpenTask task = *std::exchange(connection->task, std::nullopt);
  task.fetch = replied.fetch;
  const bool awaited = awaited_.erase(connection->id) > 0;
  LogRemarks(*connection, replied.answer);

  if (phase_ == Phase::kDraining) {
    if (!std::exchange(connection->introduced, true)) redials_.OnJoined(now_);
    if (task.kind != TaskKind::kProperties) ++fleet_.History(connection->name).late;
    Dismiss(connection->id);
  } else if (!connection->introduced) {
    OnIntroduction(*connection, WithProvenName(*connection, replied.answer));
  } else if (task.kind == TaskKind::kProperties) {
    OnRefresh(*connection, WithProvenName(*connection, replied.answer));
  } else if (!awaited) {
    OnLateAnswer(*connection, task, replied.answer);
  } else if (task.kind == TaskKind::kParameters) {
    OnParameters(*connection, task, replied.answer);
  } else {
    OnContribution(*connection, task, replied.answer);
  }
}

void Coordinator::On(const event::ModelCommitted& committed) {
  if (commit_ != committed.task) return;
  commit_.reset();
  if (phase_ == Phase::kAdopting) return Continue();
  model_round_ = attempt_->round;
  attempt_->rule = committed.rule;
  attempt_->seconds.save = committed.save_seconds;
  attempt_->seconds.aggregate =
      std::max(0.0, Seconds(now_ - phase_start_) - committed.save_seconds);
  BeginEvaluation();
}

void Coordinator::On(const event::AggregationFailed& failed) {
  if (commit_ != failed.task) return;
  commit_.reset();
  if (phase_ == Phase::kAdopting) return EndRun(Error{failed.reason});
  attempt_->seconds.aggregate = Seconds(now_ - phase_start_);
  if (failed.excused) ++excused_attempts_;
  EndAttempt(failed.reason);
}

void Coordinator::On(const event::ModelEvaluated& evaluated) {
  if (server_evaluation_ != evaluated.task) return;
  server_evaluation_.reset();
  (phase_ == Phase::kPolling ? poll_.server : attempt_->server) = evaluated.evaluation;
  if (!evaluated.evaluation.failure || interrupted_) return;
  Say(kWarning, "round {}: the --evaluate-command failed: {}", RoundAtHand(),
      *evaluated.evaluation.failure);
}

void Coordinator::On(const event::Aborted& aborted) {
  if (phase_ == Phase::kDraining) {
    deadline_ = now_;  // The outcome is settled; only the wait is cut short.
    return;
  }
  if (outcome_.ok()) {
    outcome_ = Error{aborted.reason};
    failed_state_ = aborted.state;
  }
  Interrupt(aborted.reason);
}

void Coordinator::Interrupt(const std::string& reason) {
  interrupted_ = true;
  stop_deadline_.reset();
  switch (phase_) {
    case Phase::kAdopting:
      if (!outcome_.ok()) EndRun(outcome_);  // A good end gives the clients the model.
      return;
    case Phase::kAggregating:
      return;  // The record must say whether the model changed, so the answer is worth waiting for.
    case Phase::kFitting:
      RejectAwaited(TaskEnd::kStopped, reason);
      effects_.emplace_back(effect::DiscardUpdates{});
      attempt_->seconds.fit = Seconds(now_ - phase_start_);
      return EndAttempt(reason);
    case Phase::kEvaluating:
      if (NeedsEveryEvaluation()) return EndRun(outcome_);
      if (server_evaluation_) On(event::ModelEvaluated{*server_evaluation_, {.failure = reason}});
      return RejectAwaited(TaskEnd::kStopped, reason);
    default:
      return EndRun(outcome_);
  }
}

// A client keeps its proven name, even if it can report nothing else about itself.
Answer Coordinator::WithProvenName(const Connection& connection, Answer properties) {
  if (connection.proven_name.empty()) return properties;
  if (const auto* error = std::get_if<Error>(&properties)) {
    Say(kWarning, "no properties from {}: {}", connection.proven_name, error->message);
  }
  if (!std::holds_alternative<TaskResponse>(properties)) properties = TaskResponse{};
  std::get<TaskResponse>(properties).values["name"] = connection.proven_name;
  return properties;
}

void Coordinator::OnIntroduction(Connection& connection, const Answer& answer) {
  connection.introduced = true;
  const auto* report = std::get_if<TaskResponse>(&answer);
  const ScalarMap properties = report != nullptr ? report->values : ScalarMap();
  const auto claim = ClientRegistry::ClaimedName(properties);
  if (const auto reason = WhyNoPlace(claim)) {
    Say(kWarning, "turned away {}: {}", connection.peer, *reason);
    effects_.emplace_back(effect::Disconnect{connection.id, *reason});
    return Forget(connection, *reason);
  }
  const bool named = claim.ok() && *claim;
  // The newer connection wins, since the older may be dead without our knowing yet.
  if (const Connection* older = named ? fleet_.Find(**claim) : nullptr) {
    auto reason = fmt::format("a newer connection, from {}, took the name", connection.peer);
    Say(kWarning, "dropped {} at {}: {}", older->name, older->peer, reason);
    effects_.emplace_back(effect::Disconnect{older->id, reason});
    Forget(*older, reason);
  } else {
    redials_.OnJoined(now_);
  }
  const bool was_expected = quorum_.Excuse(connection.name);
  if (named) fleet_.Rename(connection, **claim);

  ClientRecord& history = fleet_.History(connection.name);
  history.note = report == nullptr ? WhyUnusable(TaskKind::kProperties, answer)
                 : claim.ok()      ? ""
                                   : claim.error().message;
  const bool faulty = !claim.ok() || std::holds_alternative<Error>(answer);
  Say(faulty ? kWarning : kInfo, "{} {} from {}{}{}", connection.name,
      history.joins > 1 ? "rejoined" : "joined", connection.peer, history.note.empty() ? "" : "; ",
      history.note);

  // Free memory differs from one start to the next, and cohorts must not.
  TakeProperties(connection, progress_.members.empty() ? properties : history.properties);
  // It may be another program now. But a deterministic run must draw the same cohorts regardless.
  if (!plan_.deterministic) history.trains = true;
  if (was_expected && !connection.profile.unmet) quorum_.Expect(connection.name);
  for (const std::string_view key : UnrankableKeys(properties, plan_.selection)) {
    Say(kWarning, "{} of {} is not a number, so it ranks as unknown", key, connection.name);
  }

  // One whose task was cut off may try again while the round is open.
  if (phase_ == Phase::kFitting && !connection.profile.unmet &&
      cut_off_.erase(connection.name) > 0) {
    std::erase_if(attempt_->fit.rejected,
                  [&](const Rejection& rejection) { return rejection.client == connection.name; });
    Assign(connection, TaskKind::kFit);
  }
}

// A connection keeps its name, which may be bound to a credential. It keeps its old properties too
// if it has none to tell.
void Coordinator::OnRefresh(Connection& connection, const Answer& answer) {
  const auto* report = std::get_if<TaskResponse>(&answer);
  ScalarMap fresh = report != nullptr ? report->values : ScalarMap();
  ScalarMap old = fleet_.History(connection.name).properties;
  fresh.erase("name");
  if (fresh.empty()) return TakeProperties(connection, std::move(old));
  fresh.insert(old.extract("name"));
  TakeProperties(connection, std::move(fresh));
}

void Coordinator::TakeProperties(Connection& connection, ScalarMap properties) {
  const Profile before =
      std::exchange(connection.profile, Profile::Of(properties, plan_.selection));
  const Profile& profile = connection.profile;
  ClientRecord& history = fleet_.History(connection.name);
  history.hardware_class = profile.hardware_class;
  history.unmet = profile.unmet ? *profile.unmet + RequiredValues(properties, plan_.selection) : "";
  history.properties = std::move(properties);
  connection.told_for = progress_.round + 1;
  connection.told_at = now_;
  if (profile.unmet != before.unmet) {
    Say(kInfo, "{} {}", connection.name, profile.unmet ? history.unmet : "now meets --require");
  }
  if (profile.hardware_class != before.hardware_class) {
    Say(kInfo, "{} is of {}", connection.name,
        profile.hardware_class.empty() ? "no class" : "class " + profile.hardware_class);
  }
}

void Coordinator::OnLateAnswer(const Connection& connection, const OpenTask& task,
                               const Answer& answer) {
  if (!task.outrun) {
    Say(kWarning, "{} answered {} too late; the answer is not used", connection.name,
        NameOf(task.kind));
  }
  ClientRecord& history = fleet_.History(connection.name);
  ++history.late;
  if (attempt_) (IsInAttempt(phase_) ? attempt_->late : late_).push_back(connection.name);
  if (task.kind != TaskKind::kFit) return;
  if (const auto late = Examine(task.kind, answer, Seconds(now_ - task.assigned)); late.ok()) {
    Learn(history.track, late->seconds, late->examples, late->metrics);
    if (task.outrun) history.track.failures = 0;
  } else if (task.outrun) {
    ++history.track.failures;
  }
}

std::string Coordinator::Full() const {
  return fmt::format("the server is at its --max-clients of {}", plan_.max_clients);
}

std::optional<std::string> Coordinator::WhyNoPlace(const Result<std::optional<std::string>>& name) {
  const bool replaces = name.ok() && *name && fleet_.Find(**name) != nullptr;
  if (replaces) return std::nullopt;
  if (fleet_.size() > plan_.max_clients && fleet_.Count().introduced > plan_.max_clients)
    return Full();
  if (!plan_.deterministic) return std::nullopt;
  if (!name.ok()) return name.error().message;
  if (!*name) return "--deterministic needs every client to have a name";
  const bool has_place = progress_.members.empty() ? fleet_.Count().introduced <= plan_.min_clients
                                                   : progress_.members.contains(**name);
  if (has_place) return std::nullopt;
  return fmt::format("a --deterministic run keeps to its first {}, and {} is not among them",
                     Pluralize(plan_.min_clients, "client"), **name);
}

void Coordinator::OnParameters(const Connection& connection, const OpenTask& task,
                               const Answer& answer) {
  if (const auto* report = std::get_if<TaskResponse>(&answer)) {
    parameters_.OnOffered(connection.name, report->summary);
    effects_.emplace_back(effect::HoldParameters{connection.name});
  } else if (std::holds_alternative<NotImplemented>(answer)) {
    Say(kInfo, "{} has no initial parameters", connection.name);
    parameters_.OnNone();
  } else {
    Reject(connection.name, task, EndOfUnusable(answer), WhyUnusable(task.kind, answer));
  }
}

void Coordinator::OnNoFit(const Connection& connection) {
  Say(kInfo, "{} has no fit, so it only evaluates, and is outside the quorum", connection.name);
  fleet_.History(connection.name).trains = false;
  quorum_.OnEvaluatorFound(connection.name);
  found_evaluator_ = true;
}

void Coordinator::LogRemarks(Connection& connection, const Answer& answer) {
  const auto* report = std::get_if<TaskResponse>(&answer);
  if (report == nullptr) return;
  if (!report->warning.empty() && !std::exchange(connection.has_warned, true)) {
    Say(kWarning, "{}: {}", connection.name, report->warning);
  }
  if (!report->conversion.empty() && !std::exchange(connection.has_converted, true)) {
    Say(kInfo, "{} {}", connection.name, report->conversion);
  }
}

void Coordinator::OnContribution(Connection& connection, const OpenTask& task,
                                 const Answer& answer) {
  if (std::holds_alternative<NotImplemented>(answer)) {
    if (task.kind == TaskKind::kEvaluate) connection.evaluates = false;
    if (task.kind == TaskKind::kFit) OnNoFit(connection);
  }
  auto contribution = Examine(task.kind, answer, Seconds(now_ - task.assigned));
  if (!contribution.ok()) {
    return Reject(connection.name, task, EndOfUnusable(answer), contribution.error().message);
  }
  EndSpan(task, TaskEnd::kAccepted);
  if (task.kind == TaskKind::kFit) {
    if (const auto& report = std::get<TaskResponse>(answer); report.summary != nullptr) {
      proposals_[connection.name] = {report.summary, report.misfit};
    }
    effects_.emplace_back(
        effect::AcceptUpdate{connection.name, static_cast<double>(contribution->examples)});
    Learn(fleet_.History(connection.name).track, contribution->seconds, contribution->examples,
          contribution->metrics);
  }
  for (const auto& [key, value] : contribution->metrics) {
    if (!std::holds_alternative<double>(value) || AsNumber(value)) continue;
    Say(kWarning, "round {}: {} of {} is {}, and is left out of the mean", RoundAtHand(), key,
        connection.name, ToString(value));
    break;  // One line per answer is enough.
  }
  TallyOf(task.kind).accepted.emplace(connection.name, *std::move(contribution));
}

TaskResults& Coordinator::TallyOf(TaskKind kind) {
  if (phase_ == Phase::kPolling) return poll_.tally;
  return kind == TaskKind::kFit ? attempt_->fit : attempt_->evaluation;
}

void Coordinator::EndSpan(const OpenTask& task, TaskEnd end) {
  if (!task.span) return;
  TaskSpan& span = attempt_->timeline.at(*task.span);
  span.fetch = Seconds(task.fetch);
  span.execute = std::max(0.0, Seconds(now_ - task.assigned) - span.fetch);
  span.end = end;
}

void Coordinator::Reject(const std::string& client, const OpenTask& task, TaskEnd end,
                         std::string reason) {
  if (task.kind == TaskKind::kParameters) {
    Say(kWarning, "no initial parameters from {}: {}", client, reason);
    parameters_.OnFailed(client, reason);
  }
  if (!CarriesModel(task.kind)) return;
  const bool only_evaluates = task.kind == TaskKind::kFit && end == TaskEnd::kUnimplemented;
  if (!interrupted_ && !only_evaluates) {
    const char* const answer = task.kind == TaskKind::kFit    ? "update"
                               : task.kind == TaskKind::kSync ? "answer to sync"
                                                              : "evaluation";
    Say(kWarning, "round {}: no usable {} from {}: {}", RoundAtHand(), answer, client, reason);
  }
  EndSpan(task, end);
  TallyOf(task.kind).rejected.push_back({client, std::move(reason)});
}

void Coordinator::RejectAwaited(TaskEnd end, const std::string& reason) {
  for (const ConnectionId id : std::exchange(awaited_, {})) {
    const Connection& connection = *fleet_.Find(id);
    Reject(connection.name, *connection.task, end, reason);
  }
}

void Coordinator::Forget(const Connection& connection, const std::string& reason) {
  if (unpolled_.erase(connection.id) > 0) {
    poll_.tally.rejected.push_back({connection.name, "disconnected: " + reason});
  }
  if (awaited_.erase(connection.id) > 0) {
    Reject(connection.name, *connection.task, TaskEnd::kDisconnected, "disconnected: " + reason);
    // Should it come back, it may be asked again.
    if (phase_ == Phase::kFetching) parameters_.OnDisconnected(connection.name);
    if (phase_ == Phase::kFitting) cut_off_.insert(connection.name);
  }
  fleet_.Remove(connection);
}

}  // namespace fedagg
