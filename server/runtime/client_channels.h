#pragma once

#include <map>
#include <memory>
#include <optional>
#include <string>

#include "server/aggregation/published_model.h"
#include "server/config/compression_plan.h"
#include "server/observe/observer.h"
#include "server/transport/channel.h"

namespace fedagg {

// The channels of the connected clients, and the global model that is sent through them. Only the
// event loop uses it.
class ClientChannels {
 public:
  // A task that a client was sent.
  struct SentTask {
    TaskId id;
    TaskKind kind;
    TimePoint sent;
    SealedModel base;  // See PublishedModel. It is kept only for the fits of asynchronous rounds.
  };

  // `model` has no values if the run has no model yet. `observers` must outlive this object.
  ClientChannels(GlobalModel model, CompressionPlan compression, const RunPlan& plan,
                 const RunObservers& observers)
      : model_{std::move(model)},
        compression_(std::move(compression)),
        keeps_bases_(plan.concurrency.has_value()),
        needs_masks_(plan.secure.has_value()),
        observers_(observers) {}

  const GlobalModel& model() const { return model_.exact; }
  const SealedModel& base() const { return model_.base; }
  size_t size() const { return peers_.size(); }
  bool is_suspended() const { return suspended_; }
  const std::shared_ptr<ClientChannel>& at(ConnectionId id) const { return peers_.at(id).channel; }

  // Returns false, and closes the channel, if its protocol cannot carry the model, or if its client
  // cannot take part in the run's secure aggregation.
  bool Add(const event::Joined& joined, std::shared_ptr<ClientChannel> channel);
  void Remove(ConnectionId id) { peers_.erase(id); }
  void Clear() { peers_.clear(); }

  // If the new model has another layout, closes each channel that cannot carry it.
  void SetModel(PublishedModel model);

  // Returns the task for the caller to send. Fails if the client could not match the model's
  // tensors.
  Result<Task> MakeTask(effect::Assign assign, UploadTarget target);

  // Reports to the observers how long the client took.
  // Returns the task that was answered, or nothing if that task is not open.
  std::optional<SentTask> OnReplied(const event::Replied& replied);

  // Suspends every channel, and also every channel that is added later.
  void SuspendAll();

 private:
  struct Peer {
    std::shared_ptr<ClientChannel> channel;
    std::string address;
    bool masks;
    std::optional<SentTask> task;
    bool logged_no_compression = false;
  };

  bool CloseIfUnfit(const Peer& peer) const;
  const GlobalModel& ModelFor(Peer& peer, const effect::Assign& assign) const;
  Encoding EncodingFor(const ClientChannel& channel, const GlobalModel& model, TaskKind kind);

  PublishedModel model_;
  const CompressionPlan compression_;
  const bool keeps_bases_;
  const bool needs_masks_;
  const RunObservers& observers_;
  // The encodings that have been made so far, of each form of `model_`.
  std::map<const GlobalModel*, std::map<Encoder, Encoding>> encodings_;
  std::map<ConnectionId, Peer> peers_;
  bool suspended_ = false;
};

}  // namespace fedagg
