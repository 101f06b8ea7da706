#pragma once

#include <atomic>
#include <map>
#include <memory>
#include <mutex>
#include <optional>
#include <stop_token>

#include "server/coordinator/coordinator.h"
#include "server/observe/live_status.h"
#include "server/runtime/client_channels.h"
#include "server/runtime/hook_runner.h"
#include "server/runtime/pending_commands.h"
#include "server/runtime/run_writer.h"

namespace fedagg {

// The event loop of a run. It feeds events to the coordinator, and hands each effect to the part
// that carries it out. The loop blocks only to wait for the next event.
class Runtime final : public TransportSink {
 public:
  explicit Runtime(RunSetup setup);

  // Runs the loop on the calling thread, once. Returns when the run is over and everything is on
  // disk. The transports must be stopped before the runtime is destroyed.
  Status Run();

  // The next seven methods may be called only when Run is not running.

  bool has_model() const;
  const GlobalModel& model() const { return channels_.model(); }
  const RunStore& store() const { return writer_.store(); }

  // If every evaluation of the last round's model failed, this is the reason.
  const std::optional<std::string>& evaluation_failure() const { return evaluation_failure_; }

  // The last hash of the audit log. Empty if the run has no such log, or if a write failed.
  const std::string& record_hash() const { return record_hash_; }

  // What the clients were told at the end. Nothing if they were left to wait for a restart.
  const std::optional<Result<GlobalModel>>& ending() const { return ending_; }

  // Unlocks the run folder, and then answers every caller that waits in Execute or Stop.
  void Release(Status outcome);

  // The other methods may be called by any thread, at any time.

  // Stops the run so that it can be resumed. A later call with kStopped ends the wait for clients
  // to leave.
  void Abort(std::string reason, RunState state = RunState::kFailed);

  // Both return when the step is done and on disk.
  Result<CommandResult> Execute(Command command);
  Status Stop();

  // True if the loop has spent longer than `time` on one event. This can happen if nobody reads the
  // log.
  bool IsStuckFor(Duration time) const { return busy_since_.load() < Clock::now() - time; }

  RunGauges Gauges() const;
  LiveStatus GetStatus() const;
  SampledMetrics Sample() const;
  const std::filesystem::path& folder() const { return writer_.store().path(); }

  ConnectionId OnJoined(std::shared_ptr<ClientChannel> channel, PeerInfo peer) override;
  void OnReply(ConnectionId connection, Reply reply) override;
  void OnLeft(event::Left left) override;
  void OnStillFetching() override;
  void OnMessage(Direction direction, size_t bytes) override;

 private:
  // The tensors of an answer. `base` is as in ClientChannels::SentTask.
  struct ArrivedUpdate {
    Update update;
    SealedModel base;
  };

  void AnnouncePlan();
  void Handle(QueuedEvent queued);
  void TakeAttachments(QueuedEvent& queued);
  void ReadOfferedPlan(event::Replied& replied) const;
  std::vector<Effect> Step(const Event& event);
  RunSummary Summary(RunState state) const;
  void FinishWork();
  Status End();

  void Do(effect::Assign assign);
  void Do(const effect::Dismiss& dismiss);
  void Do(const effect::Disconnect& disconnect);
  void Do(const effect::AdoptPlan& adopt);
  void Do(effect::HoldParameters hold);
  void Do(effect::AdoptInitialModel adopt);
  void Do(effect::AcceptUpdate accept);
  void Do(effect::HoldUpdate hold);
  void Do(effect::AcceptHeldUpdate accept);
  void Do(const effect::DropHeldUpdate& drop);
  void Do(effect::AcceptMaskedStep accept);
  void Do(effect::UnmaskSums sums);
  void Do(effect::SaveUnmasking save);
  void Do(effect::SaveRelease save);
  void Do(effect::Aggregate aggregate);
  void Do(effect::EvaluateModel evaluate);
  void Do(effect::SelectCohort request);
  void Do(effect::DiscardUpdates);
  void Do(effect::ShowFleet show);
  void Do(effect::SaveFleet save);
  void Do(effect::SaveRound save);
  void Do(effect::SaveEvaluation save);
  void Do(effect::KeepModel keep);
  void Do(effect::ReplyToCommand reply);
  void Do(const effect::LogLine& line);
  void Do(effect::Finish finish);

  // Any thread may use these.
  const std::optional<MemoryBudget> budget_;
  size_t (*const device_bytes_)();
  RunClock& clock_;
  const RunObservers observers_;
  EventQueue events_;
  PendingCommands commands_;
  std::atomic<uint64_t> last_connection_ = 0;
  std::atomic<TimePoint> busy_since_ = TimePoint::max();

  // Only the loop changes these. It holds the mutex then, and so do other threads to read them.
  mutable std::mutex mutex_;
  RunPlan plan_;
  std::string method_;
  Settings settings_;
  Coordinator coordinator_;
  UploadTarget target_;  // Where the updates of the global model go.

  // Only the loop uses these.
  RunPlanner* const planner_;
  ClientChannels channels_;
  ArrivedUpdate arrived_;                       // Of the event that is being handled.
  std::map<std::string, ArrivedUpdate> held_;   // By client.
  std::map<std::string, SealedModel> offered_;  // Initial parameters, by client.
  std::stop_source evaluation_;
  std::optional<std::string> evaluation_failure_;
  std::string record_hash_;  // The writer sets it, just before it stops.
  std::optional<effect::Finish> finish_;
  std::optional<Result<GlobalModel>> ending_;

  // These have threads. They are the last members, so that they stop first.
  HookRunner hooks_;
  RunWriter writer_;  // It queues calls for hooks_.
};

}  // namespace fedagg
