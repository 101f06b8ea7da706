#pragma once

#include <condition_variable>
#include <functional>
#include <memory>
#include <mutex>
#include <optional>
#include <set>
#include <string>

#include "core/concurrency/thread_pool.h"
#include "proto/fleet/outgoing.h"
#include "server/flower_app/app.h"
#include "server/transport/channel.h"
#include "server/transport/supernode/upload_space.h"

namespace fedagg::supernode {

// What all nodes share. It must outlive their work.
struct NodeContext {
  TransportSink& sink;
  const FlowerApp& app;
  SharedSpace space;
  ThreadPool reply_reader;  // It waits for memory for an update, so that no request has to.
};

// The id that the node with this key has, also after a restart of the server.
inline uint64_t NodeIdOf(std::string_view fingerprint) { return FlowerIdFrom(fingerprint); }

// One SuperNode, from its first poll until it leaves. A node has no lasting connection, and repeats
// any request whose answer it misses. Thread-safe.
class Node final : public ClientChannel, public std::enable_shared_from_this<Node> {
 public:
  enum class State {
    kJoined,
    kGone,       // It has left or fallen silent, and may join again.
    kDismissed,  // The run needs it no more. It should wait for the next server.
    kClosed,     // The server has turned it away. It should exit.
  };

  Node(NodeContext& context, std::string fingerprint)
      : context_(context), fingerprint_(std::move(fingerprint)) {}

  // Call it once, before the other methods.
  void Join(PeerInfo peer);

  State state() const;
  std::string close_reason() const;

  // Call it for each request, and for each piece of a request.
  void OnHeard();
  // Makes the node leave if it has been silent for too long. Returns true in that case, also if it
  // had left before.
  bool ExpireIfSilent();
  void Leave(const std::string& reason);

  // Waits a while for a task. `has_hung_up` says whether the request's connection has closed.
  fleet::PulledMessages Poll(const std::function<bool()>& has_hung_up);
  fleet::SharedObject FindObject(const std::string& id) const;
  void OnDownloaded();

  // These return nothing, null or false if the node's reply is not wanted.
  std::optional<fleet::WantedObjects> OnReply(const fleet::PushedMessages& pushed);
  std::shared_ptr<StoredBody> ReserveObject(size_t size);
  bool OnObject(Result<fleet::ReceivedObject> object);

  Status CheckFits(const SealedModel& model) const override;
  Encoder encoder() const override;
  void SendTask(Task task) override;
  void SendRunEnd(Result<GlobalModel> ending) override;
  void Suspend() override;
  void Close(const std::string& reason) override;

 private:
  struct Upload {
    Upload(SharedSpace& shared, uint64_t max_bytes) : space(shared, max_bytes) {}

    UploadSpace space;
    std::string session_id;
    std::string message_id;
    std::set<std::string> missing;
    fleet::ReceivedObjects objects;
    TimePoint start = Clock::now();
  };

  struct OpenTask {
    Task task;
    uint64_t max_reply_bytes;
    bool is_hashed = false;
    int deliveries = 0;
    std::string message_id;                         // Empty until the task has been delivered.
    std::optional<fleet::OutgoingMessage> message;  // Set while the node downloads it.
    std::shared_ptr<Upload> upload;
  };

  // These need mutex_.
  fleet::PulledMessages Deliver();
  void EndTask(Answer answer);
  void EndTaskWithUpload();
  void End(State state, const std::string& reason, bool will_reconnect);
  void Report(Reply reply, TaskKind kind);

  NodeContext& context_;
  const std::string fingerprint_;

  mutable std::mutex mutex_;  // Guards the members below.
  std::condition_variable changed_;
  ConnectionId connection_{};
  State state_ = State::kJoined;
  std::string close_reason_;
  TimePoint silence_deadline_;
  uint64_t polls_ = 0;
  std::optional<OpenTask> open_;
};

}  // namespace fedagg::supernode
