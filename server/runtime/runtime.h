#pragma once

#include <atomic>
#include <functional>
#include <map>
#include <memory>
#include <mutex>
#include <optional>
#include <stop_token>
#include <string_view>

#include "core/base/mailbox.h"
#include "core/base/worker.h"
#include "server/coordinator/coordinator.h"
#include "server/runtime/committer.h"
#include "server/runtime/metrics.h"
#include "server/runtime/order_book.h"
#include "server/runtime/transport.h"

namespace fedagg {

// Gives the metrics of a committed model. It returns soon after a stop is requested.
using Evaluator = std::function<Result<ScalarMap>(const std::filesystem::path& model,
                                                  uint64_t round, const std::stop_token& stop)>;

struct RunSetup {
  RunPlan plan;  // The runtime fills in what concerns the rule, the model and the evaluator.
  std::string rule_name;
  AggregationSetup aggregation;
  SealedModel initial_model;  // Null to ask the strongest client.
  RunFolder folder;           // Begun, or resumed from `checkpoint`.
  std::optional<Checkpoint> checkpoint;
  Evaluator evaluate;                           // May be empty.
  std::function<void(std::string_view)> print;  // Takes the fleet table and progress lines.
};

// A live run at one moment.
struct Outlook {
  Situation situation;
  RunFacts facts;
  std::string method;
};

// Carries out what the coordinator decides. The thread in Run feeds it events and never blocks on
// anything else; one worker does the arithmetic and the disk, in order, and another evaluates.
class Runtime final : public TransportSink {
 public:
  explicit Runtime(RunSetup setup);

  // Call once. Returns when the run is over and everything is on disk. Transports must be stopped
  // before the runtime is destroyed.
  Status Run();

  // Once Run has returned.
  bool has_model() const {
    return setup_.folder.has_checkpoint() && setup_.folder.CheckIsOurs().ok();
  }

  // Likewise: why every evaluation of the last round's model failed, if they did.
  const std::optional<std::string>& evaluation_failure() const { return evaluation_failure_; }

  // Likewise: what clients were told at the end. Nothing if they were left to wait for a restart.
  std::optional<Result<GlobalModel>> Ending() const;

  // Lets go of the folder, and then of whoever waits in Command or Stop. Not while Run runs.
  void Release(Status outcome);

  // The rest are for any thread, at any time.

  // Stops the run so that it can be resumed. A second call stops waiting for clients to leave.
  void Abort(std::string reason, RunState state = RunState::kFailed);

  // Each returns when its step is done, and on disk.
  Result<Accomplishment> Command(Order order);
  Status Stop();

  // Whether one event has held up the thread in Run for that long, as a log that nobody reads can.
  bool IsStuckFor(Duration time) const { return busy_since_.load() < Clock::now() - time; }
  Pulse TakePulse() const;
  Outlook Observe() const;
  std::string ExposeMetrics(MetricsScope scope = MetricsScope::kAll);
  const std::filesystem::path& folder() const { return setup_.folder.path(); }
  std::filesystem::path KeptModelOf(uint64_t round) const {
    return setup_.folder.KeptModelOf(round);
  }

  ConnectionId OnJoined(std::shared_ptr<Link> link, std::string peer) override;
  void OnReply(ConnectionId connection, Reply reply) override;
  void OnStillFetching() override;
  void OnLeft(event::Left left) override;
  void OnMessage(Direction direction, size_t bytes) override;

 private:
  // An event, and what came with it that the coordinator does not see.
  struct Envelope {
    Event event = event::TimePassed{};
    Update upload;
    std::shared_ptr<Link> link;
    GlobalModel committed;
    UploadTarget target;
  };

  // On the thread in Run.
  void Unpack(Envelope& envelope);
  std::vector<Effect> Step(const Event& event);
  void TimeAnswer(const event::Replied& replied);
  Encoding EncodingFor(const Link& link, TaskKind kind);
  RunSummary Summary(RunState state) const;
  Status End();
  // Closes a link that cannot carry the model, if that is known yet.
  bool CanCarryModel(Link& link, std::string_view peer) const;
  void TurnAwayThoseThatCannotCarryModel() const;
  void Do(effect::Assign assign);
  void Do(const effect::Dismiss& dismiss);
  void Do(const effect::Disconnect& disconnect);
  void Do(effect::HoldParameters hold);
  void Do(effect::AdoptInitialModel adopt);
  void Do(effect::AcceptUpdate accept);
  void Do(effect::Aggregate aggregate);
  void Do(effect::EvaluateModel evaluate);
  void Do(effect::DiscardUpdates);
  void Do(const effect::ShowFleet& show);
  void Do(effect::SaveFleet save);
  void Do(effect::SaveRound save);
  void Do(effect::SaveEvaluation save);
  void Do(effect::KeepModel keep);
  void Do(effect::Acknowledge acknowledge);
  void Do(const effect::Say& say);
  void Do(effect::Finish finish);

  // On the worker.
  void Conclude(TaskId task, Commitment commitment);
  bool Survives(const Status& status);

  RunSetup setup_;
  Mailbox<Envelope> inbox_;
  std::atomic<uint64_t> connections_ = 0;
  std::atomic<TimePoint> busy_since_ = TimePoint::max();
  Metrics metrics_{setup_.rule_name};
  OrderBook orders_;
  size_t (*const device_bytes_)() = setup_.aggregation.backends.device_bytes;

  // Guards these against other threads. The one thread that changes each may read it without.
  mutable std::mutex mutex_;
  Coordinator coordinator_;
  UploadTarget target_;  // For updates of the global model.
  RunFacts facts_;       // The worker's.

  // Used by the thread in Run.
  struct Peer {
    std::shared_ptr<Link> link;
    std::string address;
    std::optional<OpenTask> task;
  };
  std::map<ConnectionId, Peer> peers_;
  Update upload_;                               // The tensors of the event being handled.
  std::map<std::string, SealedModel> offered_;  // Initial parameters, by client.
  std::optional<std::string> evaluation_failure_;
  GlobalModel global_;
  std::map<Encoder, Encoding> encodings_;  // Of that.
  bool someone_left_ = false;              // Since the last round ended.
  bool suspended_ = false;
  std::stop_source evaluation_;
  std::optional<effect::Finish> finish_;

  // Used by the worker.
  Committer committer_{setup_.aggregation, setup_.folder};
  Status health_;

  // Last, so that they stop first.
  std::optional<Worker> worker_;
  std::optional<Worker> evaluator_;
};

}  // namespace fedagg
