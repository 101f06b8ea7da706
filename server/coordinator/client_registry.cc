#include "server/coordinator/client_registry.h"

#include <algorithm>

#include "proto/client_name.h"

namespace fedagg {

ClientRegistry::ClientRegistry(FleetRecord history, ClientRecords retired)
    : record_(std::move(history)), retired_(std::move(retired)) {
  for (const auto& [name, client] : record_.clients) {
    roll_.push_back({name, TicketOf(name), &client});
    retired_.erase(name);
  }
}

Connection& ClientRegistry::Add(ConnectionId id, std::string peer) {
  std::string name;
  do {  // The history may be that of an earlier process.
    name = fmt::format("{}{}", kUnnamed, ++joins_);
  } while (record_.clients.contains(name) || retired_.contains(name));
  Connection& connection = connections_[id] = {id, std::move(peer), name};
  Enrol(connection);
  History(name).note = "did not answer";
  return connection;
}

void ClientRegistry::Remove(const Connection& connection) {
  PlaceOf(connection.name)->connection = nullptr;
  // Nobody can come back to a name that we gave, so its history is kept only if it took part.
  const bool took_part =
      History(connection.name).selected > 0 || record_.initial_parameters_from == connection.name;
  if (connection.name.starts_with(kUnnamed) && !took_part) Erase(connection.name);
  connections_.erase(ConnectionId{connection.id});
}

Result<std::optional<std::string>> ClientRegistry::ClaimedName(const ScalarMap& properties) {
  const auto entry = properties.find("name");
  if (entry == properties.end()) return std::nullopt;
  if (std::holds_alternative<Blob>(entry->second)) return Fail("its name is bytes, not text");
  std::string name = ToString(entry->second);
  FEDAGG_TRY(CheckClientName(name));
  return name;
}

void ClientRegistry::Rename(Connection& connection, const std::string& name) {
  Erase(connection.name);
  connection.name = name;
  Enrol(connection);
}

std::vector<ClientRegistry::Entry>::iterator ClientRegistry::PlaceOf(std::string_view name) {
  return std::ranges::lower_bound(roll_, name, {}, &Entry::name);
}

void ClientRegistry::Enrol(Connection& connection) {
  const auto [client, is_new] = record_.clients.try_emplace(connection.name);
  if (auto earlier = retired_.extract(connection.name))
    client->second = std::move(earlier.mapped());
  ++client->second.joins;
  auto entry = PlaceOf(connection.name);
  if (is_new)
    entry = roll_.insert(entry, {client->first, TicketOf(client->first), &client->second});
  FEDAGG_CHECK(entry->connection == nullptr);
  entry->connection = &connection;
}

void ClientRegistry::Erase(const std::string& name) {
  roll_.erase(PlaceOf(name));
  record_.clients.erase(name);
}

ClientRecords ClientRegistry::Retire(const std::set<std::string>& kept) {
  ClientRecords batch;
  if (roll_.size() - size() <= kMaxAbsent) return batch;
  std::erase_if(roll_, [&](const Entry& entry) {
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
  const auto entry = PlaceOf(name);
  return entry != roll_.end() && entry->name == name ? entry->connection : nullptr;
}

ClientRegistry::ClientCounts ClientRegistry::Count() const {
  ClientCounts census;
  for (const auto& [name, ticket, history, connection] : roll_) {
    if (connection == nullptr || !connection->introduced) continue;
    ++census.introduced;
    if (connection->profile.unmet || !history->trains) {
      ++(connection->profile.unmet ? census.unmet : census.evaluators);
      continue;
    }
    ++census.eligible;
    if (!connection->task) ++census.free;
  }
  return census;
}

std::vector<Candidate> ClientRegistry::Candidates() const {
  std::vector<Candidate> candidates;
  candidates.reserve(roll_.size());
  for (const auto& [name, ticket, history, connection] : roll_) {
    const Presence presence = connection == nullptr ? Presence::kAway
                              : connection->task    ? Presence::kBusy
                                                    : Presence::kFree;
    const bool has_told = connection != nullptr && connection->introduced;
    candidates.emplace_back(name, ticket, presence, has_told ? &connection->profile : nullptr,
                            history->track, history->trains);
  }
  return candidates;
}

std::vector<std::string> ClientRegistry::StrongestFirst() const {
  std::vector<const Connection*> order;
  for (const Entry& entry : roll_) {
    if (entry.connection != nullptr) order.push_back(entry.connection);
  }
  std::ranges::stable_sort(order, std::greater(), [](const Connection* one) {
    return std::pair(!one->profile.unmet, one->profile.strength);
  });
  std::vector<std::string> names;
  names.reserve(order.size());
  for (const Connection* one : order) names.push_back(one->name);
  return names;
}

}  // namespace fedagg
