#pragma once

#include <atomic>
#include <functional>
#include <map>
#include <mutex>
#include <optional>
#include <set>
#include <tuple>
#include <vector>

#include "core/math/random.h"
#include "server/runtime/run_clock.h"
#include "server/simulation/virtual_device.h"
#include "server/transport/transport.h"

namespace fedagg {

// A task for the simulated client with this index.
struct ClientTask {
  size_t client;
  Task task;
};

struct SimulationSpec {
  std::vector<VirtualDevice> devices;  // One for each client. A client's name is its index.
  uint64_t seed = 0;
  std::optional<Duration> duration;  // After this virtual time, no new round starts.

  // If false, a client reports only its device's properties, and `run_tasks` is not asked for more.
  bool asks_for_properties = false;

  // Does the clients' work, and returns one reply for each task, in the same order. All the tasks
  // have the same kind and the same model. An error aborts the run.
  std::function<Result<std::vector<Reply>>(std::vector<ClientTask>)> run_tasks;
};

// Stands in for both the network and the clock of a server. Give a server this object as its clock,
// and transport() as its only transport. The simulator must outlive that server.
//
// Virtual time stands still while the server or a client works. When all of them are done, the time
// jumps to the next thing that happens. So the order of events depends only on the spec.
class Simulator final : public RunClock {
 public:
  explicit Simulator(SimulationSpec spec);

  TransportFactory transport();

  // Call it before a run that resumes after `round` starts. `elapsed` is its virtual time so far.
  void Resume(uint64_t round, Duration elapsed);

  TimePoint Now() const override { return now_; }
  QueuedEvent NextEvent(EventQueue& events, std::optional<TimePoint> wake_up,
                        const std::function<void()>& finish_work) override;

 private:
  class Channel;
  class VirtualTransport;

  // What a client does next. kDropOut is followed by kJoin, and kLeave is final. Actions at the
  // same time happen in this order.
  enum class Action { kJoin, kReply, kDropOut, kLeave };

  struct Client {
    std::optional<ConnectionId> connection;
    std::optional<TimePoint> due;  // The time of `action`. Nothing if the client is waiting.
    Action action = Action::kJoin;
    uint64_t tasks = 0;  // How many tasks with a model it has been sent.
    TaskId task{};
    TaskKind kind{};
    std::unique_ptr<Reply> reply;  // Null until the task has run, or if it does not need to run.
  };

  // The channels call these, on any thread.
  void OnTask(size_t client, Task task);
  void OnClose(size_t client);

  void Schedule(size_t client, Action action, Duration delay);
  Status RunPendingTasks();
  Reply TakeReply(size_t client);
  std::optional<TimePoint> NextActionTime();
  void PerformDueActions();
  void Perform(size_t client);

  const SimulationSpec spec_;
  TransportSink* sink_ = nullptr;  // Set when the transport starts.
  std::atomic<TimePoint> now_{};
  std::optional<TimePoint> stop_at_;
  Random random_ = Random(spec_.seed).Fork("fleet");  // Each task draws from a fork of it.

  std::mutex mutex_;  // Guards the members below.
  std::vector<Client> clients_;
  std::set<std::tuple<TimePoint, Action, size_t>> schedule_;  // What each client does next.
  std::map<size_t, Task> pending_;  // By client: the tasks that have not run yet.
};

}  // namespace fedagg
