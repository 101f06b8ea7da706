#pragma once

#include <map>
#include <memory>
#include <optional>
#include <string>

#include "server/observe/observer.h"
#include "server/transport/channel.h"

namespace fedagg {

// The channels of the connected clients, and the global model that is sent through them. Only the
// event loop uses it.
class ClientChannels {
 public:
  // `model` has no values if the run has no model yet. `observers` must outlive this object.
  ClientChannels(GlobalModel model, const RunObservers& observers)
      : model_(std::move(model)), observers_(observers) {}

  const GlobalModel& model() const { return model_; }
  size_t size() const { return peers_.size(); }
  bool is_suspended() const { return suspended_; }
  const std::shared_ptr<ClientChannel>& at(ConnectionId id) const { return peers_.at(id).channel; }

  // Returns false, and closes the channel, if its protocol cannot carry the model.
  bool Add(const event::Joined& joined, std::shared_ptr<ClientChannel> channel);
  void Remove(ConnectionId id) { peers_.erase(id); }
  void Clear() { peers_.clear(); }

  // If the new model has another layout, closes each channel that cannot carry it.
  void SetModel(GlobalModel model);

  // Returns the task for the caller to send. Fails if the client could not match the model's
  // tensors.
  Result<Task> MakeTask(effect::Assign assign, UploadTarget target);

  // Reports to the observers how long the client took.
  // Returns the kind of the task that was answered, or nothing if that task is not open.
  std::optional<TaskKind> OnReplied(const event::Replied& replied);

  // Suspends every channel, and also every channel that is added later.
  void SuspendAll();

 private:
  struct SentTask {
    TaskId id;
    TaskKind kind;
    TimePoint sent;
  };

  struct Peer {
    std::shared_ptr<ClientChannel> channel;
    std::string address;
    std::optional<SentTask> task;
  };

  bool CloseIfModelDoesNotFit(const Peer& peer) const;
  Encoding EncodingFor(const ClientChannel& channel, TaskKind kind);

  GlobalModel model_;
  const RunObservers& observers_;
  std::map<Encoder, Encoding> encodings_;  // The encodings of model_ that have been made so far.
  std::map<ConnectionId, Peer> peers_;
  bool suspended_ = false;
};

}  // namespace fedagg
