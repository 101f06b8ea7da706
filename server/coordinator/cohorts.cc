// Who takes part in an attempt, and when enough have. The choice itself is server/selection's.

#include <algorithm>
#include <deque>
#include <utility>

#include "core/text/text.h"
#include "core/text/units.h"
#include "server/coordinator/coordinator.h"
#include "server/selection/cohort.h"
#include "server/selection/fair_share.h"

namespace fedagg {

using enum LogLevel;

void Coordinator::AskForFreshProperties() {
  const uint64_t period = plan_.selection.refresh_every;
  if (period == 0) return;
  for (const auto& [id, connection] : fleet_.connections()) {
    const bool is_due = connection.told_for + period <= attempt_->round;
    const bool is_missed = connection.profile.unmet && attempt_->attempt > 1;
    if (!connection.task && (is_due || is_missed)) Assign(*fleet_.Find(id), TaskKind::kProperties);
  }
}

// Rounds have stopped, and so would refreshes; yet a board that was too hot may have cooled.
void Coordinator::AskAgainWhoWasUnfit() {
  if (plan_.selection.refresh_every == 0) return;
  for (const auto& [id, connection] : fleet_.connections()) {
    if (connection.task || !connection.profile.unmet) continue;
    if (const TimePoint due = connection.told_at + plan_.properties_timeout; now_ < due) {
      next_asking_ = std::min(next_asking_, due);
    } else {
      Assign(*fleet_.Find(id), TaskKind::kProperties);
    }
  }
}

void Coordinator::StepRefreshing() {
  if (!awaited_.empty() && !Expired()) return;
  for (const ConnectionId id : awaited_) {
    Say(kWarning, "{} told no fresh properties within {}; it gets no task until it does",
        fleet_.Find(id)->name, FormatDuration(plan_.properties_timeout));
  }
  attempt_->seconds.wait = Seconds(now_ - phase_start_);
  Enter(Phase::kForming, plan_.round_timeout);
}

void Coordinator::StepForming() {
  const auto obstacle = obstacle_ = WhyNoCohort();
  next_asking_ = TimePoint::max();
  if (obstacle && !Expired()) AskAgainWhoWasUnfit();
  if (!obstacle && fleet_.Count().free >= plan_.clients_per_round.value_or(SIZE_MAX)) {
    redials_.GiveUp();
  }
  if (!MayGoOn(!obstacle)) return;
  attempt_->seconds.wait += Seconds(now_ - phase_start_);
  attempt_->selection = DrawCohort();
  if (obstacle) {
    for (const auto& [name, invitation] : std::exchange(attempt_->selection.chosen, {})) {
      attempt_->selection.passed_over["too few for a round"].push_back(name);
    }
    return EndAttempt(fmt::format("no cohort after {}: {}; {}", FormatDuration(plan_.round_timeout),
                                  *obstacle, DescribeFleet()));
  }

  cut_off_.clear();
  Enter(Phase::kFitting, plan_.round_timeout);
  for (const auto& [name, invitation] : attempt_->selection.chosen) {
    attempt_->selected.push_back(name);
    ClientRecord& history = fleet_.History(name);
    ++history.selected;
    history.track.last_selected = attempt_->round;
    Assign(*fleet_.Find(name), TaskKind::kFit);
  }
  const size_t expected = std::min(plan_.min_clients, plan_.clients_per_round.value_or(SIZE_MAX));
  const ClientRegistry::ClientCounts census = fleet_.Count();
  if (attempt_->selected.size() + census.unmet + census.evaluators < expected) {
    Say(kWarning, "round {} has only {}", attempt_->round,
        Pluralize(attempt_->selected.size(), "client"));
  }
}

// A deterministic run draws from all its members, present or not, and alike in every attempt.
Selection Coordinator::DrawCohort() const {
  std::vector<Candidate> everyone = fleet_.Candidates();
  std::deque<Profile> profiles;
  if (plan_.deterministic) {
    everyone.clear();
    for (const std::string& name : progress_.members) {
      const ClientRecord& history = fleet_.record().clients.at(name);
      profiles.push_back(Profile::Of(history.properties, plan_.selection));
      everyone.emplace_back(name, TicketOf(name), Presence::kFree, &profiles.back(), history.track,
                            history.trains);
    }
  }

  const Random random = Random(plan_.seed).Fork(attempt_->round);
  return ChooseCohort(everyone, plan_.selection,
                      {.round = attempt_->round,
                       .updates = plan_.clients_per_round.value_or(everyone.size()),
                       .quorum = std::max(quorum_.needed(), plan_.rule_minimum),
                       .fair_credit = progress_.fair_credit,
                       .random = random.Fork(plan_.deterministic ? 1 : attempt_->attempt),
                       .minds_failures = !plan_.deterministic,
                       .is_retry = !plan_.deterministic && attempt_->attempt > 1});
}

std::optional<std::string> Coordinator::WhyNoCohort() {
  if (!plan_.deterministic) {
    const ClientRegistry::ClientCounts census = fleet_.Count();
    quorum_.SetEligible(census.eligible);
    return Shortfall(census.free);
  }
  quorum_.SetEligible(std::ranges::count_if(progress_.members, [&](const std::string& name) {
    const ClientRecord& history = fleet_.History(name);
    return history.trains && !Profile::Of(history.properties, plan_.selection).unmet;
  }));
  const Selection selection = DrawCohort();
  for (const auto& [name, invitation] : selection.chosen) {
    const Connection* connection = fleet_.Find(name);
    if (connection == nullptr || connection->task) return "--deterministic needs " + name;
  }
  return Shortfall(selection.chosen.size());
}

std::optional<std::string> Coordinator::Shortfall(size_t count) const {
  if (count < plan_.rule_minimum) return fmt::format("{} needs {}", plan_.rule, plan_.rule_minimum);
  if (count < quorum_.needed()) return fmt::format("the quorum is {}", quorum_.needed());
  return std::nullopt;
}

std::string Coordinator::DescribeFleet() const {
  const ClientRegistry::ClientCounts census = fleet_.Count();
  std::string text = fmt::format("{} connected and {} free", fleet_.size(), census.free);
  if (census.evaluators > 0) text += fmt::format(", besides {} with no fit", census.evaluators);
  if (census.unmet == 0) return text;
  text += fmt::format(", as --require leaves out {}", census.unmet);
  for (const std::string& sentence : KeysNobodyHas()) text += "; " + sentence;
  return text;
}

std::vector<std::string> Coordinator::KeysNobodyHas() const {
  std::vector<const ScalarMap*> told;
  told.reserve(fleet_.record().clients.size());
  for (const auto& [name, history] : fleet_.record().clients) told.push_back(&history.properties);
  return MissingKeys(told, plan_.selection);
}

void Coordinator::CloseIfFull() {
  const size_t accepted = attempt_->fit.accepted.size();
  if (accepted < plan_.clients_per_round.value_or(SIZE_MAX)) return;
  const auto is_reserved = [&](ConnectionId id) {
    return attempt_->selection.chosen.at(fleet_.Find(id)->name).reserved;
  };
  if (!Expired() && std::ranges::any_of(awaited_, is_reserved)) return;
  std::erase_if(awaited_, [&](ConnectionId id) {
    if (is_reserved(id)) return false;
    Connection& connection = *fleet_.Find(id);
    connection.task->outrun = true;
    EndSpan(*connection.task, TaskEnd::kOutrun);
    attempt_->fit.rejected.push_back(
        {connection.name, "the round closed with " + Pluralize(accepted, "update")});
    return true;
  });
}

void Coordinator::CountFailures() {
  for (const std::string& name : attempt_->selected) {
    const Connection* connection = fleet_.Find(name);
    if (connection != nullptr && connection->task && connection->task->outrun) continue;
    uint64_t& failures = fleet_.History(name).track.failures;
    failures = attempt_->fit.accepted.contains(name) ? 0 : failures + 1;
  }
}

void Coordinator::CountUse(const RoundRecord& record) {
  size_t reserved = 0;
  for (const auto& [name, contribution] : record.fit.accepted) {
    ClientStats& track = fleet_.History(name).track;
    quorum_.Expect(name);
    ++track.used;
    track.last_used = record.round;
    const auto invitation = record.selection.chosen.find(name);
    if (invitation != record.selection.chosen.end() && invitation->second.reserved) ++reserved;
  }
  const double before = progress_.fair_credit;
  progress_.fair_credit =
      CreditAfter(before, record.fit.accepted.size(), reserved, plan_.selection);
  const auto cohort = static_cast<double>(plan_.clients_per_round.value_or(0));
  if (progress_.fair_credit < -cohort && before >= -cohort) {
    Say(kWarning,
        "the --fair-share is a whole cohort behind: rarely heard clients are too few, or fail, or "
        "miss the --round-timeout");
  }
}

}  // namespace fedagg
