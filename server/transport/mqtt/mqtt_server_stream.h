#pragma once

#include <functional>
#include <memory>
#include <string>

#include "proto/mqtt/parts.h"
#include "server/transport/mqtt/model_object_store.h"
#include "server/transport/native/session.h"

namespace fedagg::mqtt {

// One client's stream through the broker. To its session it looks like any other ServerStream. It
// sends the client a download link in place of chunks, and it turns the object that the client
// uploads into chunks. Any thread may call Write and End. All other methods must be called on the
// loop.
class MqttServerStream final : public native::ServerStream,
                               public std::enable_shared_from_this<MqttServerStream> {
 public:
  struct Context {
    ThreadPool& loop;
    ModelObjectStore& objects;
    TransportSink& sink;
    Duration stall_timeout;
    PayloadLimit limit;
    std::function<void(std::string)> publish;
    std::function<void(native::CloseReason)> on_end;  // Called once. Nothing is sent afterwards.
  };

  MqttServerStream(std::string name, uint64_t id, Context context)
      : name_(std::move(name)), context_(std::move(context)), encoder_(id) {}

  void Attach(std::shared_ptr<native::Session> session) { session_ = std::move(session); }
  void OnEnvelope(v1::Up up);

  // Ends the stream. The client may reconnect with a new stream.
  void Disconnect(const std::string& reason);

  // Ends the stream and its session, and tells the client not to reconnect.
  void Refuse(const Error& error);

  void Write(native::ServerFrame frame) override;
  void End(native::CloseReason close_reason, const std::string& reason) override;

 private:
  // The state of the open task's download and upload. Destroying it stops both.
  struct ObjectTransfers {
    explicit ObjectTransfers(const v1::Task& open_task)
        : task(open_task.id()), is_final(open_task.kind() == v1::Task::FINISH) {}
    ~ObjectTransfers() { stop.request_stop(); }

    const uint64_t task;
    const bool is_final;
    std::stop_source stop;

    // The download, which is of the model or of one of its patches.
    uint32_t patch = 0;  // As in Fetch.
    bool download_requested = false;
    uint64_t model_bytes = 0;  // The size of the requested model. Zero once the client has it.
    std::shared_ptr<const StoredObject> model;  // Null once the client has the model.
    uint64_t downloaded = 0;
    TimePoint download_progressed_at;

    // The upload.
    std::shared_ptr<const Schema> answer_schema;
    std::optional<v1::Fetch> fetch;
    std::shared_ptr<StoredObject> update_object;
    // True while the client uploads a part, false while the server has work to do.
    bool is_granted = false;
    uint64_t uploaded = 0;
    bool has_slot = false;          // The server has reserved memory for the update.
    bool is_ready_to_read = false;  // The update is complete in the store, and no read has started.
  };

  void OnWrite(v1::ServerMessage message);
  void OnMessage(const v1::Up& up);
  void OnHeartbeat(uint64_t downloaded, uint64_t uploaded);
  bool SendDownloadLink(const v1::Fetch& fetch);
  void BeginUpload();
  void GrantNextPart();
  void OnStored(const v1::Stored& stored);
  void OnUploadComplete();
  void ReadUpdateIfReady();

  // Runs `job` on a transfer thread. Then calls `next` on the loop, if the task is still open.
  void RunAsync(std::function<Status(const std::stop_token&)> job,
                void (MqttServerStream::*next)());
  // The next two methods log the error and disconnect.
  void DisconnectWithError(const Error& error);
  void OnTransferFailed(const Error& error);
  void SendInOrder(v1::Down down);
  void HangUp(native::CloseReason close_reason, const std::string& reason);

  const std::string name_;
  const Context context_;
  std::shared_ptr<native::Session> session_;  // Null once the stream has ended.
  StreamEncoder<v1::Down> encoder_;
  StreamDecoder<v1::Up> decoder_;
  std::optional<ObjectTransfers> transfers_;
};

// Makes the envelope that ends a stream.
v1::Down HangupFor(native::CloseReason close_reason, const std::string& reason);

}  // namespace fedagg::mqtt
