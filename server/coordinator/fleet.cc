#include "server/coordinator/fleet.h"

#include <algorithm>

#include "core/base/text.h"
#include "server/coordinator/selection.h"

namespace fedagg {
namespace {

constexpr std::string_view kUnnamed = "unnamed-";

}  // namespace

Connection& Fleet::Add(ConnectionId id, std::string peer) {
  std::string name;
  do {  // The history may be that of an earlier process.
    name = fmt::format("{}{}", kUnnamed, ++joins_);
  } while (record_.clients.contains(name));
  by_name_[name] = id;
  record_.clients[name] = {.note = "did not answer", .joins = 1};
  return connections_[id] = Connection{id, std::move(peer), name};
}

void Fleet::Remove(const Connection& connection) {
  // Nobody can come back to a name that we gave, so its history is kept only if it took part.
  const bool took_part =
      History(connection.name).selected > 0 || record_.initial_parameters_from == connection.name;
  if (connection.name.starts_with(kUnnamed) && !took_part) record_.clients.erase(connection.name);
  by_name_.erase(connection.name);
  connections_.erase(ConnectionId{connection.id});
}

Result<std::optional<std::string>> Fleet::ClaimedName(const ScalarMap& properties) {
  const auto entry = properties.find("name");
  if (entry == properties.end()) return std::nullopt;
  if (std::holds_alternative<Blob>(entry->second)) return Fail("its name is bytes, not text");
  std::string name = ToString(entry->second);
  if (Trim(name).empty()) return Fail("its name is empty");
  if (name.size() > kMaxNameBytes) {
    return Fail("its name is over the limit of {} bytes", kMaxNameBytes);
  }
  if (name.starts_with(kUnnamed)) return Fail("names that start '{}' are the server's", kUnnamed);
  return name;
}

void Fleet::Rename(Connection& connection, const std::string& name) {
  record_.clients.erase(connection.name);
  by_name_.erase(connection.name);
  connection.name = name;
  ++record_.clients[name].joins;
  const bool was_free = by_name_.emplace(name, connection.id).second;
  FEDAGG_CHECK(was_free);
}

Connection* Fleet::Find(ConnectionId id) {
  const auto entry = connections_.find(id);
  return entry == connections_.end() ? nullptr : &entry->second;
}

Connection* Fleet::Find(const std::string& name) {
  const auto entry = by_name_.find(name);
  return entry == by_name_.end() ? nullptr : Find(entry->second);
}

size_t Fleet::Introduced() const {
  return std::ranges::count_if(connections_,
                               [](const auto& entry) { return entry.second.introduced(); });
}

std::vector<std::string> Fleet::Idle() const {
  std::vector<std::string> names;
  for (const auto& [id, connection] : connections_) {
    if (!connection.task) names.push_back(connection.name);
  }
  return names;
}

std::vector<std::string> Fleet::StrongestFirst() const {
  std::vector<std::string> names;
  names.reserve(by_name_.size());
  for (const auto& [name, id] : by_name_) names.push_back(name);
  std::ranges::sort(names, [&](const std::string& a, const std::string& b) {
    return IsStronger(a, record_.clients.at(a).properties, b, record_.clients.at(b).properties);
  });
  return names;
}

}  // namespace fedagg
