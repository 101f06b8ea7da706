#pragma once

#include <functional>
#include <memory>
#include <string>

#include "proto/mqtt/parts.h"
#include "server/transport/mqtt/model_object_store.h"
#include "server/transport/native/session.h"

namespace fedagg::mqtt {

// One client's stream through the broker. To its session it is a pipe like any other: what would be
// chunks to the client becomes a link, and the client's object becomes chunks. Apart from the calls
// of a ServerStream, all are on the loop.
class Stream final : public native::ServerStream, public std::enable_shared_from_this<Stream> {
 public:
  struct Context {
    ThreadPool& loop;
    ModelObjectStore& depot;
    TransportSink& sink;
    Duration stall_timeout;
    PayloadLimit limit;
    std::function<void(std::string)> publish;
    std::function<void(native::CloseReason)> on_end;  // Once, after which nothing is sent.
  };

  Stream(std::string name, uint64_t id, Context surroundings)
      : name_(std::move(name)), around_(std::move(surroundings)), encoder_(id) {}

  void Attach(std::shared_ptr<native::Session> session) { session_ = std::move(session); }
  void OnEnvelope(v1::Up up);

  // The client may come back on another.
  void Cut(const std::string& reason);

  // The client cannot be served, and is told not to come back.
  void Refuse(const Error& error);

  void Write(v1::ServerMessage message) override;
  void End(native::CloseReason ending, const std::string& reason) override;

 private:
  // The open task's transfers. Dropping it stops them.
  struct TaskTransfers {
    explicit TaskTransfers(const v1::Task& its)
        : task(its.id()), is_final(its.kind() == v1::Task::FINISH) {}
    ~TaskTransfers() { stop.request_stop(); }

    const uint64_t task;
    const bool is_final;
    std::stop_source stop;

    bool has_asked = false;
    uint64_t size = 0;  // Of the model that it asked for, until it has that.
    std::shared_ptr<const StoredObject> model;  // Until the client has it.
    uint64_t downloaded = 0;
    TimePoint download_moved;

    std::shared_ptr<const Schema> answer;
    std::optional<v1::Fetch> fetch;
    std::shared_ptr<StoredObject> deposit;
    bool is_granted = false;  // If so it is the client's turn; if not, a lane's.
    uint64_t uploaded = 0;
    bool has_room = false;        // In the server, to read the deposit into.
    bool is_collectable = false;  // It is whole in the store, and no lane has been sent for it.
  };

  void OnWrite(v1::ServerMessage message);
  void OnMessage(const v1::Up& up);
  void OnHeartbeat(uint64_t downloaded, uint64_t uploaded);
  bool OfferLink(const v1::Fetch& fetch);
  void BeginDeposit();
  void Grant();
  void OnStored(const v1::Stored& stored);
  void OnDeposited();
  void CollectWhenDue();

  // Runs `job` in a lane, and then `next` if the errand is still ours.
  void Carry(std::function<Status(const std::stop_token&)> job, void (Stream::*next)());
  void Abandon(const Error& error);
  void AbandonTransfer(const Error& error);
  void SendInOrder(v1::Down down);
  void HangUp(native::CloseReason ending, const std::string& reason);

  const std::string name_;
  const Context around_;
  std::shared_ptr<native::Session> session_;  // Null once the stream has ended.
  StreamEncoder<v1::Down> encoder_;
  StreamDecoder<v1::Up> decoder_;
  std::optional<TaskTransfers> errand_;
};

v1::Down HangupFor(native::CloseReason ending, const std::string& reason);

}  // namespace fedagg::mqtt
