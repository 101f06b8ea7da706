#pragma once

#include <atomic>
#include <deque>
#include <memory>
#include <mutex>
#include <optional>
#include <string>

#include "core/concurrency/thread_pool.h"
#include "server/transport/channel.h"
#include "server/transport/native/server_stream.h"
#include "server/transport/native/task_transfer.h"

namespace fedagg::native {

// What the sessions of one server share. It outlives their last streams and the usher's last job.
struct SessionContext {
  TransportSink& sink;
  ThreadPool& usher;  // Waits for room for updates, so that no stream's thread does.
  Duration stall_timeout;
  size_t window_bytes;  // How far all uploads together may run ahead of us.
  std::atomic<size_t> uploads = 0;
};

// One client process, which the runtime sees as one connection however often its stream is cut.
// Thread-safe. Calls about any pipe but the latest do nothing.
class Session final : public ClientChannel, public std::enable_shared_from_this<Session> {
 public:
  // A `name` that is not empty overrides the one in the client's properties.
  Session(SessionContext& commons, std::string name, bool takes_names)
      : commons_(commons), name_(std::move(name)), takes_names_(takes_names) {}

  // Replaces the pipe, unless the session is over.
  bool Attach(std::shared_ptr<ServerStream> pipe, const std::string& peer);

  void OnMessage(const ServerStream& pipe, const v1::ClientMessage& message);
  void OnWritten(const ServerStream& pipe);
  void OnCut(const ServerStream& pipe);

  // The same, where the client is thought to be dead: even its task is not kept for long.
  void OnDeath(const ServerStream& pipe);

  // For a pipe that moves models by other means: that of this task, if it is still on offer;
  // whether the answer's tensors are wanted, with room or without; word that they are on their way;
  // and that the download is not.
  GlobalModel ModelOf(uint64_t task);
  bool WantsUpload(uint64_t task);
  void OnProgress(const ServerStream& pipe);
  void OnStall(const ServerStream& pipe);

  // Sends heartbeats and enforces time-outs. False once the session is over.
  bool Tick(TimePoint now);

  bool takes_names() const override { return takes_names_; }
  Encoder encoder() const override { return Encode; }
  void SendTask(Task instruction) override;
  void SendRunEnd(Result<GlobalModel> ending) override;
  void Suspend() override;
  void Close(const std::string& reason) override;

 private:
  using Lock = std::unique_lock<std::mutex>;

  // All of these need mutex_.
  Status Handle(const v1::ClientMessage& message, TimePoint now);
  void AskForRoom(TimePoint now);
  void Settle(Lock& lock);
  void Deliver(Lock& lock);
  void Pump();
  void Begin(std::optional<TaskTransfer> exchange);
  void CountUpload();
  void Drop(CloseReason ending, const std::string& reason);
  void End(CloseReason ending, const std::string& reason);

  SessionContext& commons_;
  const std::string name_;
  const bool takes_names_;

  std::mutex mutex_;  // Guards the rest.
  std::optional<ConnectionId> connection_;
  std::string peer_;
  bool over_ = false;

  std::shared_ptr<ServerStream> pipe_;
  bool writing_ = false;
  std::deque<v1::ServerMessage> outbox_;
  TimePoint heard_;
  TimePoint written_;
  TimePoint cut_;
  bool thought_dead_ = false;

  std::optional<TaskTransfer> exchange_;
  bool counted_ = false;  // Among the uploads.
  bool delivering_ = false;
};

}  // namespace fedagg::native
