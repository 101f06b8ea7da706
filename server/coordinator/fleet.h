#pragma once

#include <map>
#include <optional>
#include <string>
#include <vector>

#include "core/base/clock.h"
#include "server/coordinator/messages.h"

namespace fedagg {

inline constexpr size_t kMaxNameBytes = 128;

struct OpenTask {
  TaskId id;
  TaskKind kind;
  TimePoint assigned;
};

struct Connection {
  ConnectionId id;
  std::string peer;
  std::string name;
  // Outlives its deadline: a client takes nothing new until it has answered, however late.
  std::optional<OpenTask> task;
  bool evaluates = true;

  // Whether it has answered the request for its properties.
  bool introduced() const { return !task || task->kind != TaskKind::kProperties; }
};

// Who is connected under which name, and the history of each name. No two connections share one.
class Fleet {
 public:
  explicit Fleet(FleetRecord history = {}) : record_(std::move(history)) {}

  // The connection is called "unnamed-N" until it is renamed.
  Connection& Add(ConnectionId id, std::string peer);
  void Remove(const Connection& connection);

  // The name that `properties` ask for, if any; an error if a client may not have it.
  static Result<std::optional<std::string>> ClaimedName(const ScalarMap& properties);

  // The connection takes over the history of `name`, which no other connection may hold.
  void Rename(Connection& connection, const std::string& name);

  Connection* Find(ConnectionId id);
  Connection* Find(const std::string& name);
  const std::map<ConnectionId, Connection>& connections() const { return connections_; }
  size_t size() const { return connections_.size(); }

  // How many have answered the request for their properties.
  size_t Introduced() const;
  // The names of the connections that can take a task now.
  std::vector<std::string> Idle() const;
  // The names of all connections.
  std::vector<std::string> StrongestFirst() const;

  ClientRecord& History(const std::string& name) { return record_.clients.at(name); }
  FleetRecord& record() { return record_; }
  const FleetRecord& record() const { return record_; }

 private:
  std::map<ConnectionId, Connection> connections_;
  std::map<std::string, ConnectionId> by_name_;
  FleetRecord record_;
  size_t joins_ = 0;
};

}  // namespace fedagg
