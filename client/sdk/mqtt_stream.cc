#include "client/sdk/mqtt_stream.h"

#include <condition_variable>
#include <deque>
#include <mutex>
#include <random>

#include "client/sdk/mqtt_notices.h"
#include "client/sdk/mqtt_route.h"
#include "client/sdk/object_transfer_worker.h"
#include "core/concurrency/sleep.h"
#include "core/log/log.h"
#include "proto/mqtt/parts.h"
#include "proto/native/codec.h"
#include "proto/native/transfer.h"

namespace fedagg::sdk {
namespace {

using enum StreamEnd::Kind;

constexpr Duration kKnockInterval = std::chrono::milliseconds(500);
constexpr size_t kMaxQueued = 2;  // How many downloaded chunks may wait for Read.
constexpr const char* kPrivateStoreFailure =
    "it could not use the store; its own log has the cause";

// The state that all of a client's streams share. Only one stream exists at a time.
struct SharedState : MqttRoute {
  NoticeTracker notices;
};

uint64_t NewStreamId() {
  std::random_device entropy;
  return std::uniform_int_distribution<uint64_t>(1)(entropy);
}

// Makes a broker and an object store look like one stream of the native protocol. A downloaded
// model reaches the reader as ordinary chunks. If the run ended while the client was away, the
// stream acts as the server and ends the run from the retained notice.
class MqttStream final : public ClientStream {
 public:
  explicit MqttStream(std::shared_ptr<SharedState> route) : route_(std::move(route)) {}

  ~MqttStream() override {
    End({});  // After this, the transfer worker and the broker's thread do not call each other.
    transfers_.reset();
    broker_.reset();
  }

  bool Write(const native::ClientFrame& frame) override {
    const v1::ClientMessage& message = frame.message;
    const Lock lock(mutex_);
    if (end_) return false;
    if (message.has_hello()) {
      Connect(message.hello());
      return true;
    }
    if (message.has_fetch()) fetch_ = message.fetch();
    if (notice_) {
      HandleWithoutServer(message);
      return true;
    }
    v1::Up up;
    *up.mutable_message() = message;
    if (message.has_heartbeat()) up.set_uploaded(transfers_->uploaded());
    SendInOrder(std::move(up));
    return true;
  }

  void AttachModel(const std::shared_ptr<const Model>& model) override {
    const Lock lock(mutex_);
    if (!end_) transfers_->SetModel(model);
  }

  bool Read(native::ServerFrame& frame) override {
    Lock lock(mutex_);
    const auto is_ready = [this] { return !inbox_.empty() || end_; };
    while (!changed_.wait_for(lock, kKnockInterval, is_ready)) {
      if (welcomed_ || !subscribed_) continue;
      notice_ = route_->notices.Due(Clock::now());
      if (notice_) {
        FollowNotice();
      } else {
        SendKnock();
      }
    }
    if (inbox_.empty()) return false;
    frame = native::ServerFrame::Of(std::move(inbox_.front()));
    inbox_.pop_front();
    changed_.notify_all();
    return true;
  }

  void Cancel() override {
    const Lock lock(mutex_);
    inbox_.clear();
    // Give up on the final model. Otherwise a damaged model would be fetched again forever.
    if (notice_) route_->notices.GiveUpOnModel();
    if (welcomed_) return Close({"it heard nothing sound from the server"});
    const auto no_server = fmt::format(
        "no server of the run '{}' answers at the broker{}", route_->topics.run_id(),
        route_->notices.sees_earlier_run() ? ", and an earlier run with that id has ended" : "");
    EndLocked({subscribed_ ? no_server : "no broker answers there", kUnanswered});
  }

  StreamEnd Finish() override {
    const Lock lock(mutex_);
    return {end_->reason, end_->kind, /*made_no_progress=*/!has_receipt_};
  }

 private:
  using Lock = std::unique_lock<std::mutex>;

  // These methods run on the broker connection's thread.

  void OnReady(const mqtt::BrokerLimits& limits) {
    const Lock lock(mutex_);
    limit_.max_bytes = limits.MaxPayloadBytes(topic_);
    subscribed_ = true;
    SendKnock();
  }

  void OnMessage(const mqtt::Message& message) {
    v1::Down down;
    const bool valid = mqtt::FromJson(message.payload, down);
    const Lock lock(mutex_);
    if (end_ || notice_) return;
    if (message.topic == route_->topics.ToAll())
      return route_->notices.OnCommonNotice(valid ? down : v1::Down(), Clock::now());
    if (valid && down.has_notice()) return route_->notices.OnOwnNotice(down);
    if (!valid || down.stream() != stream_id_) return;
    if (down.has_hangup()) {
      const v1::Hangup& hangup = down.hangup();
      return EndLocked(
          hangup.refused()
              ? StreamEnd{"the server turned this client away: " + hangup.reason(), kRefusal}
              : StreamEnd{hangup.reason()});
    }
    if (down.has_ticket()) return OnTicket(down);
    decoder_.Add(std::move(down));
    if (const Status handled = HandleInOrder(); !handled.ok()) Close({handled.error().message});
  }

  void OnRefused(const Error& error) {
    const Lock lock(mutex_);
    Close({error.message, error.code == ErrorCode::kTurnedAway ? kRefusal : kTransient});
  }

  // These methods run on the transfer worker's thread.

  Status OnChunk(v1::Chunk& chunk, const std::stop_token& stop) {
    Lock lock(mutex_);
    changed_.wait(lock, [this] { return inbox_.size() < kMaxQueued || end_; });
    if (end_ || stop.stop_requested()) return Interrupted();
    inbox_.emplace_back().mutable_chunk()->Swap(&chunk);
    changed_.notify_all();
    return {};
  }

  void OnStored(v1::Stored stored) {
    v1::Up up;
    *up.mutable_stored() = std::move(stored);
    const Lock lock(mutex_);
    SendInOrder(std::move(up));
  }

  void OnStoreFailure(const Error& error) {
    const Lock lock(mutex_);
    if (!notice_) {
      // The error's text may name the site's files, its proxy or its own address of the store.
      return Close({error.message, error.code == ErrorCode::kTurnedAway ? kRefusal : kTransient},
                   route_->share_errors ? error.message : kPrivateStoreFailure);
    }
    if (end_) return;
    LogWarning("the final model cannot be had: {}", error.message);
    v1::ServerMessage message;
    message.mutable_task()->set_kind(v1::Task::FINISH);
    Deliver(std::move(message));
  }

  void End(StreamEnd end) {
    const Lock lock(mutex_);
    EndLocked(std::move(end));
  }

  // The methods below require mutex_ to be held.

  void Connect(const v1::Hello& hello) {
    *knock_.mutable_hello() = hello;
    knock_.set_token(route_->token);
    knock_.set_takes_parts(true);
    route_->notices.OnConnecting();
    v1::Up will;
    will.set_gone(true);
    const auto on_lost = [this](const Error& error) {
      End({error.message, error.code == ErrorCode::kTurnedAway ? kMismatch : kTransient});
    };
    broker_ = mqtt::Connection::Open(
        route_->account,
        {.subscriptions = {route_->topics.ToAll(), route_->topics.To(route_->name)},
         .will = mqtt::Message{topic_, encoder_.Unnumbered(std::move(will))},
         .on_ready = [this](const mqtt::BrokerLimits& limits) { OnReady(limits); },
         .on_message = [this](const mqtt::Message& message) { OnMessage(message); },
         .on_refused = [this](const std::string&, const Error& error) { OnRefused(error); },
         .on_lost = on_lost});
  }

  void SendKnock() {
    v1::Up up;
    *up.mutable_knock() = knock_;
    Send(std::move(up));
  }

  void OnTicket(const v1::Down& down) {
    route_->notices.OnTicket(down.started());
    limit_.peer_takes_parts = down.takes_parts();
    if (welcomed_ || knock_.ticket() == down.ticket()) return;
    knock_.set_ticket(down.ticket());
    SendKnock();
  }

  Status HandleInOrder() {
    while (auto next = FEDAGG_TRY(decoder_.Take())) Handle(*next);
    return {};
  }

  void Handle(v1::Down& down) {
    if (down.message().has_welcome()) route_->notices.OnWelcome();
    route_->notices.OnTask(down.message().task());
    if (down.has_download() && down.download().task() == fetch_.task())
      transfers_->Download(down.download(), model_, fetch_);
    if (down.has_grant()) transfers_->Upload(down.grant());
    if (down.has_message()) Deliver(std::move(*down.mutable_message()));
  }

  void Deliver(v1::ServerMessage message) {
    welcomed_ |= message.has_welcome();
    has_receipt_ |= message.has_receipt();
    if (message.has_task()) model_ = message.task().model();
    if (message.has_task() || message.has_receipt()) transfers_->Cancel();
    inbox_.push_back(std::move(message));
    changed_.notify_all();
  }

  // Delivers the messages with which the server would have ended the run.
  void FollowNotice() {
    const v1::Task& task = notice_->task();
    LogWarning("the run '{}' ended while this client was away{}", route_->topics.run_id(),
               route_->wants_final_model && task.failure().empty() && !task.has_model()
                   ? ", so it gets no final model"
                   : "");
    v1::ServerMessage message;
    message.mutable_welcome()->set_stall_milliseconds(std::numeric_limits<uint64_t>::max());
    Deliver(message);
    *message.mutable_task() = task;
    Deliver(message);
  }

  void HandleWithoutServer(const v1::ClientMessage& message) {
    if (message.has_goodbye()) EndLocked({});
    if (!message.has_fetch()) return;
    const auto schema = native::FromProto(model_.tensors());
    if (schema.ok() && fetch_.offset() < native::WireSize(**schema)) {
      transfers_->Download(notice_->download(), model_, fetch_);
    }
  }

  void Send(v1::Up up) {
    if (!end_) broker_->Publish({topic_, encoder_.Unnumbered(std::move(up))});
  }

  void SendInOrder(v1::Up up) {
    if (end_) return;
    auto payloads = encoder_.Numbered(std::move(up), limit_);
    if (!payloads.ok()) return Close({payloads.error().message, kRefusal});
    for (std::string& payload : *payloads) broker_->Publish({topic_, std::move(payload)});
  }

  void Close(const StreamEnd& end) { Close(end, end.reason); }

  void Close(StreamEnd end, const std::string& reason_for_server) {
    v1::Up up;
    up.set_close(native::ToText(reason_for_server));
    if (!notice_) Send(std::move(up));
    EndLocked(std::move(end));
  }

  void EndLocked(StreamEnd end) {
    if (!end_) end_ = std::move(end);
    changed_.notify_all();
  }

  const uint64_t stream_id_ = NewStreamId();

  std::mutex mutex_;  // Guards the members below.
  std::condition_variable changed_;
  const std::shared_ptr<SharedState> route_;
  std::deque<v1::ServerMessage> inbox_;
  std::optional<StreamEnd> end_;

  v1::Knock knock_;
  bool subscribed_ = false;
  bool welcomed_ = false;
  bool has_receipt_ = false;
  const std::string topic_ = route_->topics.From(route_->name);
  mqtt::PayloadLimit limit_;
  mqtt::StreamEncoder<v1::Up> encoder_{stream_id_};
  mqtt::StreamDecoder<v1::Down> decoder_;
  std::optional<v1::Notice> notice_;  // Set once the stream follows a notice, not a server.

  v1::GlobalModel model_;  // The model of the open task.
  v1::Fetch fetch_;

  std::unique_ptr<mqtt::Connection> broker_;
  std::unique_ptr<ObjectTransferWorker> transfers_ = std::make_unique<ObjectTransferWorker>(
      route_->store,
      ObjectTransferWorker::Callbacks{
          [this](v1::Chunk& chunk, const std::stop_token& stop) { return OnChunk(chunk, stop); },
          [this](v1::Stored stored) { OnStored(std::move(stored)); },
          [this](const Error& error) { OnStoreFailure(error); }});
};

}  // namespace

Result<Dialer> MakeMqttDialer(const ClientOptions& options) {
  const auto route =
      std::make_shared<SharedState>(SharedState{FEDAGG_TRY(MqttRoute::From(options))});
  return [route] { return std::make_unique<MqttStream>(route); };
}

}  // namespace fedagg::sdk
