#include "server/coordinator/run_progress.h"

#include <fmt/ranges.h>

#include <utility>

#include "core/text/text.h"
#include "server/coordinator/early_stopping.h"
#include "server/coordinator/round_queries.h"
#include "server/selection/fair_share.h"

namespace fedagg {

RunProgress::RunProgress(const RunPlan& plan, StepContext& step, ClientRegistry& clients,
                         Membership& membership, std::optional<CoordinatorState> saved)
    : plan_(plan),
      step_(step),
      clients_(clients),
      membership_(membership),
      privacy_(plan, step),
      is_resumed_(saved.has_value()),
      state_(std::move(saved).value_or(CoordinatorState{})),
      model_round_(state_.round),
      // An operator who restarts a run wants it to try again, so earlier failures do not count.
      extra_attempts_(state_.failed_attempts) {
  state_.fleet = {};
  state_.journal.clear();
  state_.members.clear();
}

void RunProgress::OnFirstModel(bool is_empty) {
  has_model_ = true;
  started_empty_ = is_empty;
}

bool RunProgress::IsComplete() const {
  return fedagg::IsComplete(state_, plan_) || (privacy_.is_exhausted() && !awaits_evaluation());
}

RoundRecord RunProgress::BeginAttempt() {
  has_attempted_ = true;
  return {.round = state_.round + 1,
          .attempt = state_.failed_attempts + 1,
          .late = std::exchange(late_, {})};
}

RoundRecord RunProgress::ResumeAttempt() {
  has_attempted_ = true;
  return *state_.unevaluated;
}

void RunProgress::OnLateAnswer(const std::string& name) {
  if (has_attempted_) late_.push_back(name);
}

void RunProgress::WarnOfDominantClient(const RoundRecord& record) {
  const auto dominant = DominantClient(record);
  if (!dominant || std::exchange(last_dominant_client_, dominant->first) == dominant->first) return;
  step_.Warn(
      "round {}: {} claims {:.4g}% of the weight by its num_examples; --rule-option max_weight=N "
      "caps that",
      record.round, dominant->first, 100 * dominant->second);
}

void RunProgress::EndAttempt(RoundRecord record, bool was_interrupted) {
  state_.unevaluated.reset();
  if (record.failure) {
    state_.failed_attempts = record.attempt;
  } else {
    state_.round = record.round;
    state_.failed_attempts = extra_attempts_ = 0;
    CountUsedUpdates(record);
    UpdateBestModel(record, was_interrupted);
  }
  record.privacy = privacy_.Describe();
  record.best = state_.early_stopping.best;
  ClientRecords batch = clients_.TakeJournalBatch(membership_.members(), record.selected.size());
  CoordinatorState state = StateToSave();
  state.journal = std::move(batch);
  step_.Emit(effect::SaveRound{std::move(record), std::move(state)});
  step_.Emit(effect::SaveFleet{clients_.UnsavedRecord()});
}

CoordinatorState RunProgress::StateToSave() const {
  CoordinatorState state = state_;
  state.connected = clients_.ConnectedOrReconnecting();
  state.members.assign(membership_.members().begin(), membership_.members().end());
  state.fleet = clients_.UnsavedRecord();
  return state;
}

void RunProgress::CountUsedUpdates(const RoundRecord& record) {
  size_t reserved = 0;
  for (const auto& [name, result] : record.fit.accepted) {
    ClientStats& stats = clients_.ChangeHistory(name).stats;
    membership_.quorum().Expect(name);
    ++stats.used;
    stats.last_used = record.round;
    const auto selected = record.selection.chosen.find(name);
    if (selected != record.selection.chosen.end() && selected->second.reserved) ++reserved;
  }
  const double before = state_.fair_credit;
  state_.fair_credit = CreditAfter(before, record.fit.accepted.size(), reserved, plan_.selection);
  const auto cohort = static_cast<double>(plan_.clients_per_round.value_or(0));
  if (state_.fair_credit < -cohort && before >= -cohort) {
    step_.Warn(
        "the --fair-share is a whole cohort behind: rarely heard clients are too few, or fail, or "
        "miss the --round-timeout");
  }
}

void RunProgress::UpdateBestModel(const RoundRecord& record, bool was_interrupted) {
  const MonitoredMetric& metric = plan_.monitored;
  if (plan_.privacy && !metric.figure.starts_with(kServerFigure)) return;  // It has no noise.
  if (const auto measurement = Measure(record, plan_)) {
    auto updated = UpdateEarlyStopping(state_.early_stopping, record.round, *measurement, plan_);
    if (!updated.ok()) {
      return step_.Warn("the model of round {} is not compared: {}", record.round,
                        updated.error().message);
    }
    state_.early_stopping = *std::move(updated);
    if (!OutOfPatience(state_.early_stopping, metric) || record.round == plan_.rounds) return;
    const Best& best = *state_.early_stopping.best;
    return step_.Info(
        "stopping early: {} has not improved in {}; the best is {:.6g}, from round {}",
        metric.figure, Pluralize(state_.early_stopping.evaluations_without_gain, "evaluation"),
        best.value, best.round);
  }
  const bool was_due = metric.figure.starts_with(kServerFigure) || plan_.EvaluatesIn(record.round);
  if (was_due && !was_interrupted && metric.is_requested()) {
    const std::vector<std::string> others = FigureNames(record);
    step_.Warn("round {} has no number for '{}', so its model is not compared{}{}", record.round,
               metric.figure, others.empty() ? "" : "; it has ",
               Truncate(fmt::to_string(fmt::join(others, ", ")), 200));
  }
}

}  // namespace fedagg
