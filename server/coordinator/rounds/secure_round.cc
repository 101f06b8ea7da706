#include "server/coordinator/rounds/secure_round.h"

#include <algorithm>
#include <ranges>
#include <utility>

#include "core/text/text.h"
#include "server/coordinator/task_results.h"
#include "server/coordinator/tasks.h"
#include "server/selection/cohort.h"

namespace fedagg {

// These are the groups that there would be, if every free client trained.
Partition SecureRound::GroupFreeClients() {
  std::vector<Contributor> free;
  for (const Candidate& candidate : clients_.Candidates()) {
    if (!candidate.eligible || candidate.presence != Presence::kFree) continue;
    free.push_back(Contributor::Of(*clients_.Find(std::string(candidate.name))));
  }
  return FormGroups(std::move(free), *plan_.secure, earlier_, Random(0));
}

std::optional<std::string> SecureRound::WhyNotTheseClients() {
  const Partition partition = GroupFreeClients();
  if (partition.left_out.empty()) return std::nullopt;
  size_t clients = 0;
  for (const SecureGroup& group : partition.groups) clients += group.members.size();
  if (!WhyTooFew(clients, partition.groups.size())) return std::nullopt;
  const auto& [name, reason] = *partition.left_out.begin();
  return fmt::format("{} can be in no secure sum yet: {}", name, reason);
}

// The clients of the groups that were unmasked train again. The cohort that was drawn joins them
// only if they are too few.
bool SecureRound::ReplaceCohort(Selection& selection) {
  if (earlier_.groups.empty()) return false;
  std::set<std::string> names;
  size_t groups = 0;
  for (const SecureGroup& group : GroupFreeClients().groups) {
    if (!group.is_repeated) continue;
    ++groups;
    for (const Contributor& member : group.members) names.insert(member.name);
  }
  if (names.empty()) return false;
  const auto is_repeated = [&](const std::string& name) { return names.contains(name); };
  if (!WhyTooFew(names.size(), groups)) {
    PassOver(selection, "the round repeats an earlier sum", std::not_fn(is_repeated));
  }
  for (auto& [reason, passed_over] : selection.passed_over) std::erase_if(passed_over, is_repeated);
  std::erase_if(selection.passed_over, [](const auto& entry) { return entry.second.empty(); });
  for (const std::string& name : names) {
    selection.chosen[name] = {"an earlier attempt unmasked its sum",
                              clients_.Find(name)->profile.hardware_class};
  }
  return true;
}

void SecureRound::OnUpdate(const std::string& name, const TaskResponse& response) {
  Contributor& contributor = contributors_[name] = Contributor::Of(*clients_.Find(name));
  contributor.examples = response.examples;
  contributor.offer = std::get<secure::Offer>(*response.secure);
}

void SecureRound::OnTrained() {
  std::vector<Contributor> trained;
  trained.reserve(contributors_.size());
  for (auto& [name, contributor] : contributors_) trained.push_back(std::move(contributor));
  contributors_.clear();
  const Random random = Random(plan_.seed).Fork("secure groups").Fork(record_.round);
  Partition partition = FormGroups(std::move(trained), *plan_.secure, earlier_, random);
  for (auto& [name, reason] : partition.left_out) {
    step_.Warn("round {}: {} is in no secure sum: {}", record_.round, name, reason);
    Drop(name, TaskEnd::kOutrun, std::move(reason));
  }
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

std::optional<std::string> SecureRound::WhyTooFew(size_t clients, size_t groups) const {
  if (const auto too_few = membership_.quorum().WhyTooFew(clients)) {
    return fmt::format("{} of {} could be summed securely, but {}", clients,
                       Pluralize(record_.selected.size(), "update"), *too_few);
  }
  if (groups < plan_.secure->min_groups) {
    return fmt::format("{} could be summed securely, but the rule needs {}",
                       Pluralize(groups, "bucket"), plan_.secure->min_groups);
  }
  return std::nullopt;
}

std::optional<std::string> SecureRound::WhyNoModel() const {
  if (auto too_few = WhyTooFew(record_.fit.accepted.size(), exchange_->groups())) return too_few;
  const auto rule = membership_.whole_cohort_rule();
  return rule && has_lost_a_client_ ? std::optional<std::string>(*rule) : std::nullopt;
}

// This is stored before any client is asked to unmask. Afterwards it is stored again if a sum has
// turned out to be beyond recovery, because its clients are then free for other groups.
void SecureRound::RecordExposedGroups() {
  std::set groups(earlier_.groups.begin(), earlier_.groups.end());
  for (auto& group : exchange_->ExposedGroups()) groups.insert(std::move(group));
  Unmasking now{record_.round, record_.attempt, {groups.begin(), groups.end()}};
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
