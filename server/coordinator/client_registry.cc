#include "server/coordinator/client_registry.h"

#include <algorithm>
#include <unordered_map>

#include "proto/client_name.h"

namespace fedagg {

ClientRegistry::ClientRegistry(FleetRecord history, ClientRecords retired,
                               ReconnectGrace reconnects)
    : record_(std::move(history)), retired_(std::move(retired)), reconnects_(reconnects) {
  for (const auto& [name, client] : record_.clients) {
    index_.Insert({name, HashName(name), &client});
    unsaved_.insert(name);
    retired_.erase(name);
  }
}

Connection& ClientRegistry::Add(ConnectionId id, std::string peer) {
  std::string name;
  do {  // An earlier process of this run may have used some numbers.
    name = fmt::format("{}{}", kUnnamedPrefix, ++last_unnamed_number_);
  } while (record_.clients.contains(name) || retired_.contains(name));
  Connection& connection = connections_[id] = {id, std::move(peer), name};
  Register(connection);
  ChangeHistory(name).note = "did not answer";
  return connection;
}

void ClientRegistry::Remove(const Connection& connection) {
  index_.Find(connection.name)->connection = nullptr;
  // No client can return under a name that the server gave it. So keep the history of such a name
  // only if the client took part.
  const ClientRecord& history = History(connection.name);
  const bool took_part = history.selected > 0 || history.stats.last_selected > 0 ||
                         record_.initial_parameters_from == connection.name;
  if (connection.name.starts_with(kUnnamedPrefix) && !took_part) Erase(connection.name);
  connections_.erase(ConnectionId{connection.id});
}

void ClientRegistry::Rename(Connection& connection, const std::string& name) {
  Erase(connection.name);
  connection.name = name;
  Register(connection);
}

void ClientRegistry::Restore(const std::string& name) {
  const auto [client, is_new] = record_.clients.try_emplace(name);
  if (!is_new) return;
  if (auto earlier = retired_.extract(name)) client->second = std::move(earlier.mapped());
  index_.Insert({client->first, HashName(name), &client->second});
}

void ClientRegistry::Register(Connection& connection) {
  Restore(connection.name);
  ++ChangeHistory(connection.name).joins;
  Entry& entry = *index_.Find(connection.name);
  FEDAGG_CHECK(entry.connection == nullptr);
  entry.connection = &connection;
}

void ClientRegistry::Erase(const std::string& name) {
  index_.Erase(name);
  unsaved_.erase(name);
  record_.clients.erase(name);
}

ClientRecord& ClientRegistry::ChangeHistory(const std::string& name) {
  ClientRecord& history = record_.clients.at(name);
  unsaved_.insert(name);
  return history;
}

void ClientRegistry::RetireAbsent(const std::set<std::string>& kept, ClientRecords& batch) {
  index_.EraseIf([&](const Entry& entry) {
    if (entry.connection != nullptr) return false;
    const std::string name(entry.name);
    if (kept.contains(name)) return false;
    unsaved_.erase(name);
    batch.insert(record_.clients.extract(name));
    return true;
  });
  retired_.insert(batch.begin(), batch.end());
}

ClientRecords ClientRegistry::TakeJournalBatch(const std::set<std::string>& kept, size_t cohort) {
  // With this factor, a fleet that takes part in most rounds never fills the journal.
  constexpr size_t kCohortsInBatch = 4;
  ClientRecords batch;
  if (record_.clients.size() - size() > kMaxAbsent) RetireAbsent(kept, batch);
  if (unsaved_.size() > std::max(kMaxUnsaved, kCohortsInBatch * cohort)) {
    batch.merge(UnsavedRecord().clients);
    unsaved_.clear();
  }
  return batch;
}

FleetRecord ClientRegistry::UnsavedRecord() const {
  FleetRecord unsaved{record_.initial_parameters_from};
  for (const std::string& name : unsaved_) {
    unsaved.clients.emplace_hint(unsaved.clients.end(), name, History(name));
  }
  return unsaved;
}

FleetRecord ClientRegistry::WholeRecord() const {
  FleetRecord whole = record_;
  whole.clients.insert(retired_.begin(), retired_.end());
  return whole;
}

Connection* ClientRegistry::Find(ConnectionId id) {
  const auto entry = connections_.find(id);
  return entry == connections_.end() ? nullptr : &entry->second;
}

Connection* ClientRegistry::Find(const std::string& name) {
  const Entry* entry = index_.Find(name);
  return entry != nullptr ? entry->connection : nullptr;
}

ClientRegistry::Counts ClientRegistry::Count() const {
  Counts counts;
  for (const auto& [name, name_hash, history, connection] : index_.Sorted()) {
    if (connection == nullptr || !connection->introduced) continue;
    ++counts.introduced;
    if (connection->profile.unmet || !history->trains) {
      ++(connection->profile.unmet ? counts.unmet : counts.evaluators);
      continue;
    }
    ++counts.eligible;
    if (!connection->task) ++counts.free;
  }
  return counts;
}

std::vector<Candidate> ClientRegistry::Candidates() const {
  std::vector<Candidate> candidates;
  candidates.reserve(record_.clients.size());
  for (const auto& [name, name_hash, history, connection] : index_.Sorted()) {
    const Presence presence = connection == nullptr ? Presence::kAway
                              : connection->task    ? Presence::kBusy
                                                    : Presence::kFree;
    const bool has_profile = connection != nullptr && connection->introduced;
    candidates.emplace_back(name, name_hash, presence, has_profile ? &connection->profile : nullptr,
                            history->stats, history->trains);
  }
  return candidates;
}

// This is a Fisher-Yates shuffle that stores only the positions that it has changed.
void ClientRegistry::VisitFreeAtRandom(Random& random,
                                       const std::function<bool(Connection&)>& visit) {
  const std::vector<Entry>& entries = index_.Sorted();
  std::unordered_map<size_t, size_t> moved;
  const auto entry_at = [&](size_t position) {
    const auto found = moved.find(position);
    return found != moved.end() ? found->second : position;
  };
  for (size_t left = entries.size(); left > 0; --left) {
    const size_t position = random.Below(left);
    const auto& [name, name_hash, history, connection] = entries[entry_at(position)];
    const size_t last = entry_at(left - 1);
    moved[position] = last;
    const bool is_free = connection != nullptr && connection->introduced && !connection->task &&
                         !connection->profile.unmet && history->trains;
    if (is_free && !visit(*connection)) return;
  }
}

std::vector<std::string> ClientRegistry::EvaluateOnlyClients() const {
  std::vector<std::string> names;
  for (const Entry& entry : index_.Sorted()) {
    if (entry.connection != nullptr && !entry.history->trains) names.emplace_back(entry.name);
  }
  return names;
}

std::vector<std::string> ClientRegistry::StrongestFirst() const {
  std::vector<const Connection*> order;
  for (const Entry& entry : index_.Sorted()) {
    if (entry.connection != nullptr) order.push_back(entry.connection);
  }
  std::ranges::stable_sort(order, std::greater(), [](const Connection* connection) {
    return std::pair(!connection->profile.unmet, connection->profile.strength);
  });
  std::vector<std::string> names;
  names.reserve(order.size());
  for (const Connection* connection : order) names.push_back(connection->name);
  return names;
}

}  // namespace fedagg
