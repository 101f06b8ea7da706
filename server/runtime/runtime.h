#pragma once

#include <atomic>
#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <string_view>

#include "core/aggregate/dispatcher.h"
#include "server/coordinator/coordinator.h"
#include "server/runtime/mailbox.h"
#include "server/runtime/run_folder.h"
#include "server/runtime/transport.h"
#include "server/runtime/worker.h"

namespace fedagg {

struct RunSetup {
  RunPlan plan;  // The runtime fills in what concerns the rule and the model.
  std::string rule_name;
  Method method;
  Backends backends;
  Dispatcher::Estimator estimate = MeasureCosts;
  SealedModel initial_model;  // Null to ask the strongest client.
  RunFolder folder;
  std::function<void(std::string_view)> print;  // Takes the fleet table and progress lines.
};

// Carries out what the coordinator decides. The thread in Run feeds it events and never blocks on
// anything else; one worker does the arithmetic and the disk, in order.
class Runtime final : public TransportSink {
 public:
  explicit Runtime(RunSetup setup);

  // Call once. Returns when the run is over and everything is on disk. Transports must be stopped
  // before the runtime is destroyed.
  Status Run();

  // Ends the run early, from any thread. A second call stops waiting for clients to leave.
  void Abort(std::string reason);

  ConnectionId OnJoined(std::shared_ptr<Link> link, std::string peer) override;
  void OnReply(ConnectionId connection, Reply reply) override;
  void OnLeft(ConnectionId connection, std::string reason) override;

 private:
  // An event, and what came with it that the coordinator does not see.
  struct Envelope {
    Event event = event::TimePassed{};
    SealedModel model;
    std::shared_ptr<Link> link;
  };

  // On the thread in Run.
  void Unpack(Envelope& envelope);
  void Do(effect::Assign assign);
  void Do(effect::Dismiss dismiss);
  void Do(const effect::Disconnect& disconnect);
  void Do(effect::AdoptInitialModel adopt);
  void Do(effect::AcceptUpdate accept);
  void Do(effect::Aggregate aggregate);
  void Do(effect::DiscardUpdates);
  void Do(const effect::ShowFleet& show);
  void Do(effect::SaveFleet save);
  void Do(effect::SaveRound save);
  void Do(const effect::Say& say);
  void Do(effect::Finish finish);

  // On the worker.
  void Finish(effect::Aggregate aggregate, const Model& global);
  void Commit(TaskId task, uint64_t round, Aggregate aggregate);
  bool Saved(const Status& status);

  RunSetup setup_;
  Mailbox<Envelope> inbox_;
  std::atomic<uint64_t> connections_ = 0;

  // Used by the thread in Run.
  std::map<ConnectionId, std::shared_ptr<Link>> links_;
  SealedModel upload_;  // The tensors of the event being handled.
  SealedModel global_;
  std::shared_ptr<UpdateStore> store_;
  bool someone_left_ = false;  // Since the last round ended.
  std::optional<Status> outcome_;

  // Used by the worker.
  RunFacts facts_;
  std::optional<Dispatcher> dispatcher_;
  Status disk_;

  std::optional<Worker> worker_;  // Last, so that it stops first.
};

}  // namespace fedagg
