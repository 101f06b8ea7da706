#include "server/coordinator/fleet_status.h"

namespace fedagg {
namespace {

ClientState StateOf(const Connection& connection) {
  if (!connection.introduced) return ClientState::kJoining;
  if (connection.task) return ClientState::kBusy;
  return connection.profile.unmet ? ClientState::kIneligible : ClientState::kIdle;
}

}  // namespace

ClientsByState CountByState(const ClientRegistry& clients) {
  ClientsByState counts{};
  for (const auto& [id, connection] : clients.connections()) {
    ++counts.at(static_cast<size_t>(StateOf(connection)));
  }
  counts.at(static_cast<size_t>(ClientState::kAway)) = clients.absent();
  return counts;
}

std::map<std::string, ClientStatus> ClientStatuses(const ClientRegistry& clients, TimePoint now) {
  std::map<std::string, ClientStatus> statuses;
  for (const auto& [id, connection] : clients.connections()) {
    ClientStatus& status = statuses[connection.name];
    status.state = StateOf(connection);
    if (!connection.task) continue;
    status.task = connection.task->kind;
    status.task_seconds = Seconds(now - connection.task->assigned);
  }
  return statuses;
}

effect::ShowFleet ListFleet(ClientRegistry& clients) {
  effect::ShowFleet table;
  for (const std::string& name : clients.StrongestFirst()) {
    std::string& note = table.strongest_first.emplace_back(name, clients.History(name)).second.note;
    const Profile& profile = clients.Find(name)->profile;
    if (note.empty() && profile.unmet) note = "left out by --require";
    if (note.empty() && !profile.hardware_class.empty()) note = "class " + profile.hardware_class;
  }
  return table;
}

std::vector<std::string> MissingKeyWarnings(const ClientRegistry& clients,
                                            const SelectionPlan& plan) {
  std::vector<const ScalarMap*> properties;
  properties.reserve(clients.record().clients.size());
  for (const auto& [name, history] : clients.record().clients) {
    properties.push_back(&history.properties);
  }
  return MissingKeys(properties, plan);
}

std::string DescribeFleet(const ClientRegistry& clients, const SelectionPlan& plan) {
  const ClientRegistry::Counts counts = clients.Count();
  std::string text = fmt::format("{} connected and {} free", clients.size(), counts.free);
  if (counts.evaluators > 0) text += fmt::format(", besides {} with no fit", counts.evaluators);
  if (counts.unmet == 0) return text;
  text += fmt::format(", as --require leaves out {}", counts.unmet);
  for (const std::string& sentence : MissingKeyWarnings(clients, plan)) text += "; " + sentence;
  return text;
}

}  // namespace fedagg
