#include "server/coordinator/rounds/secure_exchange.h"

#include <algorithm>
#include <ranges>
#include <utility>

#include "core/secure/graph.h"
#include "server/coordinator/task_results.h"
#include "server/coordinator/tasks.h"

namespace fedagg {

using secure::Member;

SecureExchange::SecureExchange(StepContext& step, ClientRegistry& clients,
                               std::vector<SecureGroup> groups, OnDropped on_dropped)
    : step_(step), clients_(clients), on_dropped_(std::move(on_dropped)) {
  for (SecureGroup& formed : groups) {
    Group& group = groups_.emplace_back(Group{std::move(formed)});
    group.transcript.terms = group.terms;
    for (Member member = 0; member < group.terms.size; ++member) group.active.insert(member);
  }
}

void SecureExchange::BeginSharing() {
  SendToAll(Stage::kSharing, [](Group& group, Member member) {
    secure::ShareRequest request{group.terms, member};
    for (const Member neighbour : secure::Graph(group.terms.size).NeighboursOf(member)) {
      request.neighbours[neighbour] = group.members[neighbour].offer.keys;
    }
    return request;
  });
}

void SecureExchange::BeginMasking() {
  SendToAll(Stage::kMasking, [](Group& group, Member member) {
    return secure::MaskRequest{std::move(group.sealed_for[member])};
  });
}

void SecureExchange::BeginUnmasking() {
  SendToAll(Stage::kUnmasking,
            [](Group& group, Member) { return secure::UnmaskRequest{group.transcript.survivors}; });
}

// A client is found by its name, because its process may have a new connection by now.
void SecureExchange::SendToAll(Stage stage,
                               const std::function<secure::Request(Group&, Member)>& make) {
  stage_ = stage;
  for (size_t i = 0; i < groups_.size(); ++i) {
    Group& group = groups_[i];
    for (const Member member : std::set(group.active)) {  // OnNoAnswer changes the original.
      Connection* connection = clients_.Find(group.members[member].name);
      if (connection == nullptr || connection->task) {
        OnNoAnswer({i, member}, TaskEnd::kDisconnected, "it left during secure aggregation");
        continue;
      }
      SendTask(step_, *connection, TaskKind::kSecure, {},
               std::make_shared<secure::Request>(make(group, member)));
      awaited_[connection->id] = {i, member};
    }
  }
}

bool SecureExchange::OnAnswer(const Connection& connection, const Answer& answer) {
  const auto entry = awaited_.extract(connection.id);
  if (!entry) return false;
  if (const auto* response = std::get_if<TaskResponse>(&answer)) {
    TakeReply(entry.mapped(), *response);
  } else {
    OnNoAnswer(entry.mapped(), EndOfUnusable(answer), WhyUnusable(TaskKind::kSecure, answer));
  }
  return true;
}

void SecureExchange::TakeReply(Place place, const TaskResponse& response) {
  Group& group = groups_[place.group];
  secure::Transcript& transcript = group.transcript;
  if (stage_ == Stage::kMasking) {
    transcript.survivors.insert(place.member);
    return step_.Emit(effect::AcceptMaskedStep{place.group});
  }
  const auto& parcels = std::get<secure::Parcels>(*response.secure);
  if (stage_ == Stage::kSharing) {
    transcript.shared[place.member] = group.members[place.member].offer;
    for (const auto& [to, sealed] : parcels) group.sealed_for[to][place.member] = sealed;
    return;
  }
  std::vector<Member> owners = secure::Graph(group.terms.size).NeighboursOf(place.member);
  owners.push_back(place.member);
  for (const Member owner : owners) {
    if (parcels.contains(owner)) transcript.shares[owner][place.member] = parcels.at(owner);
  }
}

void SecureExchange::OnLeft(const Connection& connection, const std::string& reason) {
  if (const auto entry = awaited_.extract(connection.id)) {
    OnNoAnswer(entry.mapped(), TaskEnd::kDisconnected, "disconnected: " + reason);
  }
}

// In the last stage the client's step is in the sum already, and the others hold its secrets.
void SecureExchange::OnNoAnswer(Place place, TaskEnd end, const std::string& reason) {
  if (stage_ == Stage::kUnmasking) return;
  Group& group = groups_[place.group];
  group.active.erase(place.member);
  on_dropped_(group.members[place.member].name, end, reason);
}

void SecureExchange::EndStage(const std::string& why_no_answer) {
  std::vector<std::set<Member>> may_still_answer(groups_.size());
  for (const auto& [connection, place] : std::exchange(awaited_, {})) {
    may_still_answer[place.group].insert(place.member);
    OnNoAnswer(place, TaskEnd::kTimeout, why_no_answer);
  }
  for (size_t i = 0; i < groups_.size(); ++i) {
    Group& group = groups_[i];
    if (stage_ == Stage::kSharing) DropUnmetDemands(i);
    if (group.active.empty()) continue;
    size_t needed = group.min_survivors;
    for (const Member member : group.active) {
      needed = std::max(needed, group.members[member].min_cohort);
    }
    if (group.active.size() < needed) {
      group.transcript.survivors.clear();
      DropGroup(group,
                fmt::format("only {} of its secure sum's {} clients are left, and it needs {}",
                            group.active.size(), group.terms.size, needed));
    } else if (stage_ == Stage::kUnmasking && !group.transcript.HasEnoughShares()) {
      group.is_beyond_recovery = !group.transcript.HasEnoughShares(may_still_answer[i]);
      DropGroup(group, "too few clients of its secure sum helped to unmask it");
    }
  }
}

// This is possible only before masking. Afterwards a step cannot be taken out of its sum.
void SecureExchange::DropUnmetDemands(size_t index) {
  Group& group = groups_[index];
  const auto is_unmet = [&](Member member) {
    return group.members[member].min_cohort > group.active.size();
  };
  for (auto unmet = std::ranges::find_if(group.active, is_unmet); unmet != group.active.end();
       unmet = std::ranges::find_if(group.active, is_unmet)) {
    OnNoAnswer({index, *unmet}, TaskEnd::kFailed, UnmetDemand(group.members[*unmet]));
  }
}

void SecureExchange::DropGroup(Group& group, const std::string& reason) {
  for (const Member member : std::exchange(group.active, {})) {
    on_dropped_(group.members[member].name, TaskEnd::kOutrun, reason);
  }
}

std::set<ConnectionId> SecureExchange::awaited() const {
  const auto ids = std::views::keys(awaited_);
  return {ids.begin(), ids.end()};
}

size_t SecureExchange::groups() const {
  return std::ranges::count_if(groups_, [](const Group& group) { return !group.active.empty(); });
}

std::vector<std::vector<std::string>> SecureExchange::ExposedGroups() const {
  std::vector<std::vector<std::string>> exposed;
  for (const Group& group : groups_) {
    if (group.transcript.survivors.empty() || group.is_beyond_recovery) continue;
    std::vector<std::string>& identities = exposed.emplace_back();
    for (const Member member : group.transcript.survivors) {
      identities.push_back(group.members[member].identity);
    }
    std::ranges::sort(identities);
  }
  return exposed;
}

std::vector<MaskedGroup> SecureExchange::TakeResults() {
  std::vector<MaskedGroup> results;
  for (size_t i = 0; i < groups_.size(); ++i) {
    Group& group = groups_[i];
    if (group.active.empty()) continue;
    MaskedGroup& result = results.emplace_back(MaskedGroup{i, std::move(group.transcript)});
    for (const Member member : group.active) {
      result.clients.push_back(group.members[member].name);
      result.weight += group.terms.WeightOf(group.members[member].examples);
    }
    std::ranges::sort(result.clients);
  }
  return results;
}

}  // namespace fedagg
