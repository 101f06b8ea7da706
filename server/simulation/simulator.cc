#include "server/simulation/simulator.h"

#include <algorithm>
#include <utility>

namespace fedagg {
namespace {

// A whole population may act at the same time. Its events would take far more memory than it does.
constexpr size_t kMaxActionsAtOnce = 1024;

Duration Scaled(Duration time, double factor) {
  return std::chrono::round<Duration>(time * factor);
}

// Removes the oldest task, and all others that have its kind and its model.
std::vector<ClientTask> TakeBatch(std::map<size_t, Task>& tasks) {
  const Task& oldest = std::ranges::min_element(tasks, {}, [](const auto& entry) {
                         return entry.second.id;
                       })->second;
  const TaskKind kind = oldest.kind;
  const SealedModel model = oldest.model.values;
  std::vector<ClientTask> batch;
  for (auto entry = tasks.begin(); entry != tasks.end();) {
    if (entry->second.kind != kind || entry->second.model.values != model) {
      ++entry;
      continue;
    }
    batch.push_back({entry->first, std::move(entry->second)});
    entry = tasks.erase(entry);
  }
  return batch;
}

}  // namespace

class Simulator::Channel final : public ClientChannel {
 public:
  Channel(Simulator& simulator, size_t client) : simulator_(simulator), client_(client) {}

  bool takes_names() const override { return true; }
  bool compresses() const override { return true; }
  void SendTask(Task task) override { simulator_.OnTask(client_, std::move(task)); }
  void SendRunEnd(Result<GlobalModel> /*ending*/) override { simulator_.OnClose(client_); }
  void Suspend() override { simulator_.OnClose(client_); }
  void Close(const std::string& /*reason*/) override { simulator_.OnClose(client_); }

 private:
  Simulator& simulator_;
  size_t client_;
};

class Simulator::VirtualTransport final : public Transport {
 public:
  explicit VirtualTransport(Simulator& simulator) : simulator_(simulator) {}

  Status Start(const TransportContext& context) override {
    simulator_.sink_ = &context.sink;
    return {};
  }

 private:
  Simulator& simulator_;
};

Simulator::Simulator(SimulationSpec spec) : spec_(std::move(spec)), clients_(spec_.devices.size()) {
  if (spec_.duration) stop_at_ = Now() + *spec_.duration;
  for (size_t client = 0; client < clients_.size(); ++client) Schedule(client, Action::kJoin, {});
}

TransportFactory Simulator::transport() {
  return [this](const ServerConfig&) -> Result<std::unique_ptr<Transport>> {
    return std::make_unique<VirtualTransport>(*this);
  };
}

void Simulator::Resume(uint64_t round, Duration elapsed) {
  if (stop_at_) *stop_at_ -= elapsed;
  // A resumed run draws new numbers, so that it does not repeat its first times and drop-outs.
  if (round > 0) random_ = random_.Fork("resumed").Fork(round);
}

QueuedEvent Simulator::NextEvent(EventQueue& events, std::optional<TimePoint> wake_up,
                                 const std::function<void()>& finish_work) {
  if (events.empty()) finish_work();
  if (events.empty()) {
    if (const Status ran = RunPendingTasks(); !ran.ok())
      return {event::Aborted{ran.error().message}};
  }
  if (events.empty()) {
    const TimePoint next_action = NextActionTime().value_or(TimePoint::max());
    const TimePoint next = std::min(
        {next_action, wake_up.value_or(TimePoint::max()), stop_at_.value_or(TimePoint::max())});
    FEDAGG_CHECK(next != TimePoint::max());  // Every wait for clients has a deadline.
    now_ = std::max(Now(), next);
    if (next == stop_at_) {
      stop_at_.reset();
      return {event::StopRequested{}};
    }
    if (next != next_action) return {event::TimePassed{}};
    PerformDueActions();
  }
  QueuedEvent queued = *events.Take();
  // Saving takes real time, which has no place among the virtual times of a record.
  if (auto* committed = std::get_if<event::ModelCommitted>(&queued.event)) {
    committed->save_seconds = 0;
  }
  return queued;
}

void Simulator::OnTask(size_t client, Task task) {
  const std::lock_guard lock(mutex_);
  Client& state = clients_[client];
  if (state.due || !state.connection) return;  // The client is leaving, or has left.
  const VirtualDevice& device = spec_.devices[client];
  Duration time{};
  if (CarriesModel(task.kind)) {
    const bool is_fit = task.kind == TaskKind::kFit;
    Random random = random_.Fork(client).Fork(++state.tasks);
    time = Scaled(is_fit ? device.fit_time : device.evaluate_time,
                  random.Uniform(1 - device.jitter, 1 + device.jitter));
    if (is_fit && random.Uniform(0, 1) < device.drop_out) {
      return Schedule(client, Action::kDropOut, Scaled(time, random.Uniform(0, 1)));
    }
  }
  Schedule(client, Action::kReply, time);
  state.task = task.id;
  state.kind = task.kind;
  if (task.kind != TaskKind::kProperties || spec_.asks_for_properties) {
    pending_.emplace(client, std::move(task));
  }
}

void Simulator::OnClose(size_t client) {
  const std::lock_guard lock(mutex_);
  if (!clients_[client].connection) return;
  pending_.erase(client);
  clients_[client].reply.reset();
  Schedule(client, Action::kLeave, {});
}

// Replaces any action that the client has scheduled. The caller must hold mutex_.
void Simulator::Schedule(size_t client, Action action, Duration delay) {
  Client& state = clients_[client];
  if (state.due) schedule_.erase({*state.due, state.action, client});
  state.action = action;
  state.due = Now() + delay;
  schedule_.emplace(*state.due, action, client);
}

// The server's other threads are idle now, so no channel is called until this returns.
Status Simulator::RunPendingTasks() {
  const std::lock_guard lock(mutex_);
  while (!pending_.empty()) {
    std::vector<ClientTask> batch = TakeBatch(pending_);
    std::vector<size_t> clients(batch.size());
    std::ranges::transform(batch, clients.begin(), &ClientTask::client);
    std::vector<Reply> replies = FEDAGG_TRY(spec_.run_tasks(std::move(batch)));
    for (size_t i = 0; i < clients.size(); ++i) {
      clients_[clients[i]].reply = std::make_unique<Reply>(std::move(replies.at(i)));
    }
  }
  return {};
}

// A client's own properties override its device's, as they override the hardware probe's. The
// caller must hold mutex_.
Reply Simulator::TakeReply(size_t client) {
  Client& state = clients_[client];
  const std::unique_ptr<Reply> kept = std::move(state.reply);
  Reply reply = kept != nullptr ? std::move(*kept) : Reply{state.task, TaskResponse{}};
  if (auto* response = std::get_if<TaskResponse>(&reply.answer);
      response != nullptr && state.kind == TaskKind::kProperties) {
    const ScalarMap& hardware = spec_.devices[client].properties;
    response->values.insert(hardware.begin(), hardware.end());
  }
  return reply;
}

std::optional<TimePoint> Simulator::NextActionTime() {
  const std::lock_guard lock(mutex_);
  return schedule_.empty() ? std::nullopt : std::optional(std::get<TimePoint>(*schedule_.begin()));
}

void Simulator::PerformDueActions() {
  const std::lock_guard lock(mutex_);
  for (size_t done = 0; done < kMaxActionsAtOnce && !schedule_.empty(); ++done) {
    const auto [due, action, client] = *schedule_.begin();
    if (due > Now()) return;
    schedule_.erase(schedule_.begin());
    clients_[client].due.reset();
    Perform(client);
  }
}

// The caller must hold mutex_.
void Simulator::Perform(size_t client) {
  Client& state = clients_[client];
  switch (state.action) {
    case Action::kJoin:
      state.connection = sink_->OnJoined(std::make_shared<Channel>(*this, client),
                                         {"the simulator", std::to_string(client)});
      break;
    case Action::kReply:
      sink_->OnReply(*state.connection, TakeReply(client));
      break;
    case Action::kDropOut:
      sink_->OnLeft({*std::exchange(state.connection, std::nullopt), "it dropped out"});
      Schedule(client, Action::kJoin, spec_.devices[client].time_away);
      break;
    case Action::kLeave:
      sink_->OnLeft({*std::exchange(state.connection, std::nullopt), "the run is over"});
      break;
  }
}

}  // namespace fedagg
