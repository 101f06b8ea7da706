#include "server/coordinator/client_registry.h"

#include <algorithm>

#include "proto/client_name.h"

namespace fedagg {

ClientRegistry::ClientRegistry(FleetRecord history, ClientRecords retired,
                               ReconnectGrace reconnects)
    : record_(std::move(history)), retired_(std::move(retired)), reconnects_(reconnects) {
  for (const auto& [name, client] : record_.clients) {
    sorted_index_.push_back({name, HashName(name), &client});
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
  History(name).note = "did not answer";
  return connection;
}

void ClientRegistry::Remove(const Connection& connection) {
  LowerBound(connection.name)->connection = nullptr;
  // No client can return under a name that the server gave it. So keep the history of such a name
  // only if the client took part.
  const bool took_part =
      History(connection.name).selected > 0 || record_.initial_parameters_from == connection.name;
  if (connection.name.starts_with(kUnnamedPrefix) && !took_part) Erase(connection.name);
  connections_.erase(ConnectionId{connection.id});
}

void ClientRegistry::Rename(Connection& connection, const std::string& name) {
  Erase(connection.name);
  connection.name = name;
  Register(connection);
}

std::vector<ClientRegistry::Entry>::iterator ClientRegistry::LowerBound(std::string_view name) {
  return std::ranges::lower_bound(sorted_index_, name, {}, &Entry::name);
}

void ClientRegistry::Register(Connection& connection) {
  const auto [client, is_new] = record_.clients.try_emplace(connection.name);
  if (auto earlier = retired_.extract(connection.name))
    client->second = std::move(earlier.mapped());
  ++client->second.joins;
  auto entry = LowerBound(connection.name);
  if (is_new)
    entry = sorted_index_.insert(entry, {client->first, HashName(client->first), &client->second});
  FEDAGG_CHECK(entry->connection == nullptr);
  entry->connection = &connection;
}

void ClientRegistry::Erase(const std::string& name) {
  sorted_index_.erase(LowerBound(name));
  record_.clients.erase(name);
}

ClientRecords ClientRegistry::Retire(const std::set<std::string>& kept) {
  ClientRecords batch;
  if (sorted_index_.size() - size() <= kMaxAbsent) return batch;
  std::erase_if(sorted_index_, [&](const Entry& entry) {
    if (entry.connection != nullptr) return false;
    const std::string name(entry.name);
    if (kept.contains(name)) return false;
    batch.insert(record_.clients.extract(name));
    return true;
  });
  retired_.insert(batch.begin(), batch.end());
  return batch;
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
  const auto entry = LowerBound(name);
  return entry != sorted_index_.end() && entry->name == name ? entry->connection : nullptr;
}

ClientRegistry::Counts ClientRegistry::Count() const {
  Counts counts;
  for (const auto& [name, name_hash, history, connection] : sorted_index_) {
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
  candidates.reserve(sorted_index_.size());
  for (const auto& [name, name_hash, history, connection] : sorted_index_) {
    const Presence presence = connection == nullptr ? Presence::kAway
                              : connection->task    ? Presence::kBusy
                                                    : Presence::kFree;
    const bool has_profile = connection != nullptr && connection->introduced;
    candidates.emplace_back(name, name_hash, presence, has_profile ? &connection->profile : nullptr,
                            history->stats, history->trains);
  }
  return candidates;
}

std::vector<std::string> ClientRegistry::EvaluateOnlyClients() const {
  std::vector<std::string> names;
  for (const Entry& entry : sorted_index_) {
    if (entry.connection != nullptr && !entry.history->trains) names.emplace_back(entry.name);
  }
  return names;
}

std::vector<std::string> ClientRegistry::StrongestFirst() const {
  std::vector<const Connection*> order;
  for (const Entry& entry : sorted_index_) {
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
