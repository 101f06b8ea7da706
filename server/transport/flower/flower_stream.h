#pragma once

#include <atomic>
#include <deque>
#include <memory>
#include <mutex>
#include <optional>
#include <string>

#include <grpcpp/server_context.h>
#include <grpcpp/support/byte_buffer.h>
#include <grpcpp/support/server_callback.h>

#include "core/concurrency/thread_pool.h"
#include "server/transport/flower/read_policy.h"
#include "server/transport/flower/stream_set.h"
#include "server/transport/flower/watchdog.h"
#include "server/transport/grpc/grpc_peer.h"
#include "server/transport/grpc/service_context.h"

namespace fedagg::flower {

using Reactor = grpc::ServerBidiReactor<grpc::ByteBuffer, grpc::ByteBuffer>;

// What the streams of one service share.
struct SharedState {
  const ServiceContext& context;
  std::atomic<size_t> unauthenticated_streams = 0;
  std::optional<ReadLimiter> limiter;  // Nothing if there is no memory budget.
  StreamSet streams;
  ThreadPool upload_worker;  // Decodes the updates that must wait for a slot, or be spilled.
};

// One Flower client's stream. The service owns it until gRPC is done with it. The runtime may hold
// it for longer, and its methods then do nothing. It starts a read only when its ReadPolicy allows
// the message to take memory. Thread-safe.
//
// A Flower client sends its token among its properties. So if the server needs authentication, the
// stream asks for the properties before it reports the client to the runtime. It then answers the
// runtime's own request with those properties.
class FlowerStream final : public Reactor,
                           public ClientChannel,
                           public std::enable_shared_from_this<FlowerStream> {
 public:
  FlowerStream(SharedState& shared, grpc::CallbackServerContext& call);

  // Call once, when a shared pointer owns the stream.
  Reactor* Start();

  // Call every kWatchInterval. It ends the stream if the Watchdog finds a violation.
  void Tick();

  Status CheckFits(const SealedModel& model) const override;
  Encoder encoder() const override;
  void SendTask(Task task) override;
  void SendRunEnd(Result<GlobalModel> ending) override;
  void Close(const std::string& reason) override;

 private:
  void OnReadDone(bool ok) override;
  void OnWriteDone(bool ok) override;
  void OnCancel() override;
  void OnDone() override;

  // Call these without mutex_, because decoding takes time and may wait for an update slot.
  void Deliver(const Task& task, TimePoint arrived);
  std::optional<Reply> Decode(const Task& task, TimePoint arrived);

  // These need mutex_.
  void AuthenticateAndJoin(Answer properties);
  void Join(const std::string& name, const std::string& credential);
  void CheckBetweenTasks();
  void CheckTransfer();
  bool MayReadBetweenTasks() const;
  void RequestPermit();
  void Read();
  void Write(grpc::ByteBuffer message);
  void End(const grpc::Status& status);
  void EndForUnaskedMessage();
  std::string WhyClosed() const;

  SharedState& shared_;
  const ServiceContext& context_;
  grpc::CallbackServerContext& call_;  // Valid until `done_` is set.
  const GrpcPeer peer_;
  const size_t max_message_bytes_;
  grpc::ByteBuffer incoming_;

  std::mutex mutex_;                        // Guards the rest.
  std::optional<ConnectionId> connection_;  // Set once the runtime knows the client.
  ConnectionAcceptor::AuthenticatedGuard authenticated_;
  ReadPolicy reads_;
  Watchdog watchdog_;
  std::optional<Answer> properties_;  // Kept from authentication until the runtime asks for them.
  std::optional<Task> open_task_;     // The task whose answer has not been read yet.
  std::deque<grpc::ByteBuffer> outbox_;
  std::string close_reason_;
  bool reading_ = false;  // A read is in progress, or its message is being decoded.
  bool sent_run_end_ = false;
  bool cancelled_ = false;
  bool finished_ = false;  // Finish has been called, so no read or write may start.
  bool done_ = false;      // gRPC has called OnDone.
};

}  // namespace fedagg::flower
