#pragma once

#include <functional>
#include <map>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "core/base/clock.h"
#include "server/coordinator/messages.h"
#include "server/coordinator/name_index.h"
#include "server/coordinator/reconnect_grace.h"
#include "server/selection/candidate.h"

namespace fedagg {

// A task that a client has been given.
struct OpenTask {
  TaskId id;
  TaskKind kind;
  TimePoint assigned;
  bool outrun = false;  // Its round went on without it. That is not the client's fault.
  size_t span = 0;      // Its index in the timeline of its TaskGroup, if it belongs to a group.
  Duration fetch{};     // How long the answer took to arrive. Set when the task is answered.
};

// What the coordinator knows about one connected client.
struct Connection {
  ConnectionId id;
  std::string peer;
  std::string name;
  std::string proven_name;  // The name in event::Joined.
  std::string credential;   // Likewise.
  secure::ClientTerms masking;

  // The task stays here after its deadline. A client gets no new task until it has answered.
  std::optional<OpenTask> task;

  bool introduced = false;  // The client has answered the first request for its properties.
  bool evaluates = true;    // False after the client has reported that it cannot evaluate.

  // Only the first warning and the first conversion of a connection are logged.
  bool logged_warning = false;
  bool logged_conversion = false;

  Profile profile;                // Made from the properties that the client reported last.
  uint64_t properties_round = 0;  // The first round for which those properties were known.
  TimePoint properties_time;
};

// An interface for a part that must know when clients join and leave.
class ClientListener {
 public:
  virtual ~ClientListener() = default;

  // The client has connected, and has been asked for its properties.
  virtual void OnJoined(Connection&) {}

  // The client has answered that request, and has its final name.
  virtual void OnIntroduced(Connection&) {}

  // The connection is about to be removed from the registry.
  virtual void OnLeft(const Connection&, const std::string& /*reason*/) {}
};

// Records who is connected under which name, and the history of each name. No two connections have
// the same name.
//
// The records of clients that have left are retired in batches. A retired record is kept in case
// its client returns, but no round reads, copies or saves it again. In a large fleet, the records
// of connected clients are also saved in batches, and are not saved again until they change.
class ClientRegistry {
 public:
  // Records are retired only when more clients than this are absent.
  static constexpr size_t kMaxAbsent = 16;

  // Up to this many records are saved with every round, however small the cohort is.
  static constexpr size_t kMaxUnsaved = 1024;

  struct Counts {
    size_t introduced = 0;  // The sum of the next three counts.
    size_t unmet = 0;       // Clients that --require leaves out.
    size_t evaluators = 0;  // Clients that only evaluate.
    size_t eligible = 0;    // Clients that may train.
    size_t free = 0;        // Eligible clients that can take a task now.
  };

  explicit ClientRegistry(FleetRecord history = {}, ClientRecords retired = {},
                          ReconnectGrace reconnects = {});
  ClientRegistry(const ClientRegistry&) = delete;

  // The connection is called "unnamed-N" until it is renamed.
  Connection& Add(ConnectionId id, std::string peer);
  void Remove(const Connection& connection);

  // The connection takes over the history of `name`. No other connection may have that name.
  void Rename(Connection& connection, const std::string& name);

  // Both return null if there is no such connection.
  Connection* Find(ConnectionId id);
  Connection* Find(const std::string& name);

  // Makes the record of `name` available, even if it is retired or was lost.
  void Restore(const std::string& name);

  const std::map<ConnectionId, Connection>& connections() const { return connections_; }
  size_t size() const { return connections_.size(); }
  size_t absent() const { return record_.clients.size() + retired_.size() - size(); }

  ReconnectGrace& reconnects() { return reconnects_; }
  const ReconnectGrace& reconnects() const { return reconnects_; }
  size_t ConnectedOrReconnecting() const { return size() + reconnects_.missing(); }

  // Takes one pass over the clients that are not retired.
  Counts Count() const;

  // Every client that is not retired, sorted by name. Valid until the registry changes.
  std::vector<Candidate> Candidates() const;

  // Calls `visit` for the clients that could take a fit now, in a uniformly random order, until it
  // returns false. The time that this takes follows the number of clients that it looks at.
  void VisitFreeAtRandom(Random& random, const std::function<bool(Connection&)>& visit);

  // The names of all connections. Clients that do not meet --require come last.
  std::vector<std::string> StrongestFirst() const;

  // The names of the connected clients that have no fit.
  std::vector<std::string> EvaluateOnlyClients() const;

  // The client must be known, and not retired. A record keeps its address until it is retired.
  // ChangeHistory also marks the record as unsaved.
  const ClientRecord& History(const std::string& name) const { return record_.clients.at(name); }
  ClientRecord& ChangeHistory(const std::string& name);
  void SetInitialParametersFrom(const std::string& name) { record_.initial_parameters_from = name; }

  const FleetRecord& record() const { return record_; }  // Without the retired clients.
  FleetRecord WholeRecord() const;

  // The records that TakeJournalBatch has not returned in their present form.
  FleetRecord UnsavedRecord() const;

  // Returns the records to append to the journal after an attempt with `cohort` clients. If many
  // clients are absent, it retires and returns those that are not in `kept`. If far more records
  // are unsaved than a cohort changes, it returns all of those too.
  ClientRecords TakeJournalBatch(const std::set<std::string>& kept, size_t cohort);

 private:
  struct Entry {
    std::string_view name;
    uint64_t name_hash;
    const ClientRecord* history;
    Connection* connection = nullptr;
  };

  void RetireAbsent(const std::set<std::string>& kept, ClientRecords& batch);
  void Register(Connection& connection);
  void Erase(const std::string& name);

  std::map<ConnectionId, Connection> connections_;
  FleetRecord record_;
  ClientRecords retired_;  // No name is both here and in record_.

  std::set<std::string> unsaved_;  // Names in record_. See UnsavedRecord.
  NameIndex<Entry> index_;         // One entry for each name in record_.

  ReconnectGrace reconnects_;
  size_t last_unnamed_number_ = 0;
};

}  // namespace fedagg
