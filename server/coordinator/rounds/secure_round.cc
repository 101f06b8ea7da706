#include "server/coordinator/rounds/secure_round.h"

#include <algorithm>
#include <ranges>
#include <utility>

#include "core/text/text.h"
#include "server/coordinator/task_results.h"
#include "server/coordinator/tasks.h"

namespace fedagg {

// The groups of an earlier attempt can be used again only if the same cohort is drawn.
uint64_t SecureRound::AttemptToDraw() const {
  const Unmasking earlier = progress_.privacy().UnmaskingOf(record_.round);
  return earlier.groups.empty() ? record_.attempt : earlier.attempt;
}

void SecureRound::OnUpdate(const std::string& name, const TaskResponse& response) {
  contributors_[name] = {name, response.examples, std::get<secure::Offer>(*response.secure)};
}

void SecureRound::OnTrained() {
  earlier_ = progress_.privacy().UnmaskingOf(record_.round);
  earlier_.attempt = AttemptToDraw();
  std::vector<Contributor> trained;
  for (auto& [name, contributor] : contributors_) trained.push_back(std::move(contributor));
  contributors_.clear();
  const Random random = Random(plan_.seed).Fork("secure groups").Fork(record_.round);
  Partition partition = FormGroups(std::move(trained), *plan_.secure, earlier_, random);
  for (auto& [name, reason] : partition.left_out) Drop(name, TaskEnd::kOutrun, std::move(reason));
  exchange_.emplace(step_, clients_, std::move(partition.groups),
                    std::bind_front(&SecureRound::Drop, this));
  BeginNextPhase();
}

void SecureRound::Drop(const std::string& name, TaskEnd end, std::string reason) {
  if (end != TaskEnd::kOutrun) {
    step_.Warn("round {}: no usable update from {}: {}", record_.round, name, reason);
    has_lost_a_client_ = true;
  }
  RevokeUpdate(record_, name, end, std::move(reason));
}

void SecureRound::AdvancePhase() {
  if (!exchange_) return SyncRound::AdvancePhase();
  if (exchange_->is_waiting() && !timer().expired()) return;
  exchange_->EndStage(NoAnswerWithin(plan_.round_timeout));
  record_.seconds.fit += timer().seconds();
  if (phase() == Phase::kUnmasking) RecordExposedGroups();
  BeginNextPhase();
}

void SecureRound::BeginNextPhase() {
  if (std::optional<std::string> failure = WhyNoModel()) {
    exchange_.reset();
    return FailTraining(*std::move(failure));
  }
  if (phase() == Phase::kFitting) {
    timer().Enter(Phase::kSharing, plan_.round_timeout);
    exchange_->BeginSharing();
  } else if (phase() == Phase::kSharing) {
    timer().Enter(Phase::kMasking, plan_.round_timeout);
    exchange_->BeginMasking();
  } else if (phase() == Phase::kMasking) {
    timer().Enter(Phase::kUnmasking, plan_.round_timeout);
    RecordExposedGroups();
    exchange_->BeginUnmasking();
  } else {
    step_.Emit(effect::UnmaskSums{exchange_->TakeResults()});
    exchange_.reset();
    BeginAggregation();
  }
}

std::optional<std::string> SecureRound::WhyNoModel() const {
  const size_t summed = record_.fit.accepted.size();
  if (const auto too_few = membership_.quorum().WhyTooFew(summed)) {
    return fmt::format("{} of {} could be summed securely, but {}", summed,
                       Pluralize(record_.selected.size(), "update"), *too_few);
  }
  if (exchange_->groups() < plan_.secure->min_groups) {
    return fmt::format("{} could be summed securely, but the rule needs {}",
                       Pluralize(exchange_->groups(), "bucket"), plan_.secure->min_groups);
  }
  const auto rule = membership_.whole_cohort_rule();
  return rule && has_lost_a_client_ ? std::optional<std::string>(*rule) : std::nullopt;
}

// This is stored before any client is asked to unmask. Afterwards it is stored again if a sum has
// turned out to be beyond recovery, because its clients are then free for other groups.
void SecureRound::RecordExposedGroups() {
  std::set groups(earlier_.groups.begin(), earlier_.groups.end());
  for (auto& group : exchange_->ExposedGroups()) groups.insert(std::move(group));
  Unmasking now{record_.round, earlier_.attempt, {groups.begin(), groups.end()}};
  if (now.groups == progress_.privacy().UnmaskingOf(record_.round).groups) return;
  progress_.privacy().Record(std::move(now));
}

void SecureRound::OnLeft(const Connection& connection, const std::string& reason) {
  if (exchange_) exchange_->OnLeft(connection, reason);
  SyncRound::OnLeft(connection, reason);
}

bool SecureRound::OnAnswer(Connection& connection, const OpenTask& task, const Answer& answer) {
  return exchange_ ? exchange_->OnAnswer(connection, answer)
                   : SyncRound::OnAnswer(connection, task, answer);
}

void SecureRound::StopTraining(const std::string& reason) {
  if (!exchange_) return SyncRound::StopTraining(reason);
  record_.seconds.fit += timer().seconds();
  exchange_.reset();
}

std::string SecureRound::WaitingForUpdates() const {
  if (!exchange_) return SyncRound::WaitingForUpdates();
  return fmt::format("{} by {}", NameOf(phase()), ListNames(exchange_->awaited(), clients_));
}

}  // namespace fedagg
