#pragma once

#include <atomic>
#include <deque>
#include <memory>
#include <mutex>
#include <optional>
#include <string>

#include "core/concurrency/thread_pool.h"
#include "proto/native/secure.h"
#include "server/transport/channel.h"
#include "server/transport/native/chunk_sizer.h"
#include "server/transport/native/server_stream.h"
#include "server/transport/native/task_transfer.h"
#include "server/transport/native/traffic_watch.h"

namespace fedagg::native {

// What the sessions of one server share. It must outlive their streams and the jobs of
// `upload_worker`.
struct SessionContext {
  TransportSink& sink;
  ThreadPool& upload_worker;  // Waits for update slots, so that no stream's thread blocks.
  Duration stall_timeout;
  size_t window_bytes;  // How many bytes all uploads together may have in flight.
  // The number of uploads in progress. They share the window equally.
  std::atomic<size_t> active_uploads = 0;
};

// One client process. The runtime sees a session as one connection, however often the client
// reconnects with a new stream. Calls that pass any stream but the latest do nothing. Thread-safe.
class Session final : public ClientChannel, public std::enable_shared_from_this<Session> {
 public:
  // `name` and `credential` are as in PeerInfo.
  Session(SessionContext& context, std::string name, std::string credential, const v1::Hello& hello)
      : context_(context),
        name_(std::move(name)),
        credential_(std::move(credential)),
        takes_names_(hello.named()),
        compresses_(hello.compresses()),
        masking_(native::ClientTermsIn(hello)) {}

  // Replaces the session's stream, and welcomes the client. Returns false if the session has ended.
  bool Attach(std::shared_ptr<ServerStream> stream, const std::string& peer);

  void OnMessage(const ServerStream& stream, const ClientFrame& frame);
  void OnWritten(const ServerStream& stream);

  // The stream has broken. The session stays for a while, so that the client can reconnect.
  void OnDisconnect(const ServerStream& stream);

  // Like OnDisconnect, but the broker reports that the client is dead. The session then ends after
  // a short wait, even if a task is open.
  void OnLastWill(const ServerStream& stream);

  // The next four methods are for a stream that moves models through an object store.

  // Returns the model or the patch that `fetch` asks for. Its values are null if it is not on
  // offer.
  GlobalModel SourceOf(const v1::Fetch& fetch);
  // Whether the server wants the tensors of the task's answer, even if it has no slot for them yet.
  bool WantsUpload(uint64_t task);
  // Reports that the upload is making progress.
  void OnProgress(const ServerStream& stream);
  // Reports that the download has stalled, which ends the session.
  void OnStall(const ServerStream& stream);

  // Sends heartbeats and enforces timeouts. Returns false once the session has ended.
  bool Tick(TimePoint now);

  bool takes_names() const override { return takes_names_; }
  bool compresses() const override { return compresses_; }
  Encoder encoder() const override { return Encode; }
  void SendTask(Task task) override;
  void SendRunEnd(Result<GlobalModel> ending) override;
  void Suspend() override;
  void Close(const std::string& reason) override;

 private:
  using Lock = std::unique_lock<std::mutex>;

  // These need mutex_. The methods with a `lock` parameter release it while they check an update.
  Status Handle(const ClientFrame& frame, TimePoint now);
  void CountTrafficAsProgress(TimePoint now);
  bool IsWriteStalled(TimePoint now) const;
  bool HasUploadStopped(TimePoint now) const;
  bool allows_large_chunks() const;
  bool is_uploading() const {
    return transfer_ && transfer_->stage() == TaskTransfer::Stage::kUploading;
  }
  void ReserveSlot(TimePoint now);
  // Delivers the answer if it is complete, and then sends the next message.
  void DeliverAndSend(Lock& lock);
  void Deliver(Lock& lock);
  void SendNext();
  void SetTransfer(std::optional<TaskTransfer> transfer);
  void UpdateUploadCount();
  // Ends the stream, but keeps the session.
  void CloseStream(CloseReason close_reason, const std::string& reason);
  // Ends the stream and the session.
  void End(CloseReason close_reason, const std::string& reason);

  SessionContext& context_;
  const std::string name_;
  const std::string credential_;
  const bool takes_names_;
  const bool compresses_;
  const std::optional<secure::ClientTerms> masking_;

  std::mutex mutex_;  // Guards the rest.
  std::optional<ConnectionId> connection_;
  std::string peer_;
  bool ended_ = false;

  std::shared_ptr<ServerStream> stream_;
  ChunkSizer chunk_sizer_{context_.stall_timeout};
  TrafficWatch traffic_watch_;
  bool writing_ = false;
  std::deque<v1::ServerMessage> outbox_;
  // When the session last made progress in receiving and in writing, and when it lost a stream.
  TimePoint last_received_;
  TimePoint last_written_;
  TimePoint disconnected_at_;
  bool got_last_will_ = false;

  std::optional<TaskTransfer> transfer_;
  bool is_counted_as_upload_ = false;  // Whether `context_.active_uploads` includes this session.
  bool delivering_ = false;
};

}  // namespace fedagg::native
