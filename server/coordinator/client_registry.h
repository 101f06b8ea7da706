#pragma once

#include <map>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "core/base/clock.h"
#include "server/coordinator/messages.h"
#include "server/selection/candidate.h"

namespace fedagg {

struct OpenTask {
  TaskId id;
  TaskKind kind;
  TimePoint assigned;
  bool outrun = false;         // An over-selected round closed without it, which is no fault.
  std::optional<size_t> span;  // In the timeline of its attempt.
  Duration fetch{};            // Once it is answered.
};

struct Connection {
  ConnectionId id;
  std::string peer;
  std::string name;
  // Outlives its deadline: a client takes nothing new until it has answered, however late.
  std::optional<OpenTask> task;
  bool evaluates = true;
  bool has_warned = false;  // Its first warning and its first conversion are logged.
  bool has_converted = false;
  bool introduced = false;  // It has answered the first request for its properties.

  // Of the properties that it told last, for which round, and when.
  Profile profile;
  uint64_t told_for = 0;
  TimePoint told_at;
  std::string proven_name;  // As in event::Joined.
};

// Who is connected under which name, and the history of each name. No two connections share one.
//
// The records of clients that have left are retired in batches. A retired record is kept for its
// client's return, but no round reads, copies or saves it again.
class ClientRegistry {
 public:
  // A fleet with this many absent clients or fewer retires none.
  static constexpr size_t kMaxAbsent = 16;

  explicit ClientRegistry(FleetRecord history = {}, ClientRecords retired = {});
  ClientRegistry(const ClientRegistry&) = delete;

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

  struct ClientCounts {
    size_t introduced = 0;
    size_t unmet = 0;       // Of those, the ones that --require leaves out,
    size_t evaluators = 0;  // the ones that only evaluate,
    size_t eligible = 0;    // and the rest.
    size_t free = 0;        // Of the eligible, the ones that can take a task now.
  };
  ClientCounts Count() const;

  // Every name that is not retired, in order. Valid until the fleet changes.
  std::vector<Candidate> Candidates() const;
  // The names of all connections. Any that do not meet --require come last.
  std::vector<std::string> StrongestFirst() const;

  ClientRecord& History(const std::string& name) { return record_.clients.at(name); }
  void NoteInitialParameters(const std::string& from) { record_.initial_parameters_from = from; }
  const FleetRecord& record() const { return record_; }  // Without the retired.
  FleetRecord WholeRecord() const;
  size_t absent() const { return record_.clients.size() + retired_.size() - size(); }

  // Retires the absent clients that are not in `kept`, if there are many, and returns their
  // records.
  ClientRecords Retire(const std::set<std::string>& kept);

 private:
  struct Entry {
    std::string_view name;
    uint64_t ticket;
    const ClientRecord* history;
    Connection* connection = nullptr;
  };

  // Where `name` is, or would be.
  std::vector<Entry>::iterator PlaceOf(std::string_view name);
  void Enrol(Connection& connection);
  void Erase(const std::string& name);

  std::map<ConnectionId, Connection> connections_;
  FleetRecord record_;
  ClientRecords retired_;  // No name is in both.
  // Each name of the record, in order. Every round reads them all, which in a tree would be one
  // cache miss after another.
  std::vector<Entry> roll_;
  size_t joins_ = 0;
};

}  // namespace fedagg
