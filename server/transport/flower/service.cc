#include "server/transport/flower/service.h"

#include <atomic>
#include <deque>
#include <mutex>
#include <optional>
#include <set>
#include <utility>
#include <vector>

#include "core/concurrency/thread_pool.h"
#include "core/text/text.h"
#include "core/text/units.h"
#include "core/update/match.h"
#include "proto/flower/tensors.h"
#include "proto/flower/transport.grpc.pb.h"
#include "server/transport/flower/encoder.h"
#include "server/transport/flower/read_limiter.h"
#include "server/transport/flower/transfer_watch.h"
#include "server/transport/flower/translate.h"
#include "server/transport/flower/unasked_watch.h"

namespace fedagg::flower {
namespace {

using Reactor = grpc::ServerBidiReactor<grpc::ByteBuffer, grpc::ByteBuffer>;

constexpr size_t kUnknownStreamsPerHandshake = 4;
// Time is counted in these, so a server that was itself frozen blames no client for that.
constexpr Duration kWatchInterval = std::chrono::milliseconds(100);
// Between tasks a stream's counters are read less often, as thousands of streams may be idle.
constexpr int kTicksPerIdleCheck = 5;
// For the update before to be folded, and too short for other streams to notice.
constexpr Duration kBriefWait = std::chrono::milliseconds(100);

// As it was read from a file, perhaps: as bytes, or with a line's end.
std::string TokenIn(const Scalar& property) {
  const auto* blob = std::get_if<Blob>(&property);
  return std::string(Trim(blob != nullptr ? blob->bytes : ToString(property)));
}

class Stream;

// Owns the streams that gRPC is not done with. Thread-safe.
class OpenStreams {
 public:
  void Add(std::shared_ptr<Stream> stream) {
    const std::lock_guard lock(mutex_);
    streams_.insert(std::move(stream));
  }

  void Remove(const std::shared_ptr<Stream>& stream) {
    const std::lock_guard lock(mutex_);
    streams_.erase(stream);
  }

  size_t size() const {
    const std::lock_guard lock(mutex_);
    return streams_.size();
  }

  std::vector<std::shared_ptr<Stream>> All() const {
    const std::lock_guard lock(mutex_);
    return {streams_.begin(), streams_.end()};
  }

 private:
  mutable std::mutex mutex_;
  std::set<std::shared_ptr<Stream>> streams_;  // Guarded by mutex_.
};

// What the streams of one service share.
struct Shared {
  const StreamAdmission& reception;
  std::atomic<size_t> unknown_streams = 0;
  std::optional<ReadLimiter> limiter;
  OpenStreams streams;
  ThreadPool usher;  // Decodes the updates that have to wait for room, or be spilled.
};

// One client's stream. The service owns it until gRPC is done with it; the runtime may hold it,
// inert, for longer. A read is posted only when its message may take memory.
//
// The token is among the properties. So a server that needs one asks for them before the runtime
// hears of the client, and answers the runtime's own request with the same.
class Stream final : public Reactor,
                     public ClientChannel,
                     public std::enable_shared_from_this<Stream> {
 public:
  Stream(Shared& shared, grpc::CallbackServerContext& context)
      : shared_(shared), context_(context), caller_(CallerOf(context)) {}

  Reactor* Start() {
    const std::lock_guard lock(mutex_);
    ++shared_.unknown_streams;
    unasked_.Mark(CurrentTraffic().received);
    if (shared_.reception.gate.allows_anonymous()) {
      Join(/*name=*/"");
    } else if (shared_.unknown_streams >
               kUnknownStreamsPerHandshake * door_.policy().max_handshakes) {
      End({grpc::RESOURCE_EXHAUSTED, "too many streams have not authenticated"});
    } else {
      asked_ = Task{.kind = TaskKind::kProperties};
      Write(Serialize(*asked_));
    }
    if (asked_ || MayReadBetweenTasks()) Read();
    return this;
  }

  // Call every kWatchInterval. It ends a transfer that has stalled, or that memory cannot hold.
  void CheckTransfer() {
    const std::lock_guard lock(mutex_);
    if (done_ || !connection_) return;
    if (!asked_ && outbox_.empty()) return CheckBetweenTasks();
    const std::optional<Traffic> traffic = door_.TrafficOf(caller_.peer);
    if (!traffic) return;
    AgeTurn(*traffic);
    if (const auto stall = transfer_.Check(*traffic, kWatchInterval, reading_, RequiredPace())) {
      return OnStall(*stall);
    }
    const auto& budget = shared_.reception.limits.budget;
    if (budget && transfer_.uploaded(*traffic) > budget->max_model_bytes() &&
        !door_.IsShared(caller_.peer)) {
      End({grpc::RESOURCE_EXHAUSTED,
           fmt::format("its answer is over the {} that fit in the server's memory",
                       FormatSize(budget->max_model_bytes()))});
    }
  }

  Status CheckFits(const SealedModel& model) const override {
    return CheckModelFits(model, max_message_bytes_);
  }

  Encoder encoder() const override { return Encode; }

  void SendTask(Task instruction) override {
    const std::lock_guard lock(mutex_);
    if (finished_) return;
    if (instruction.kind == TaskKind::kProperties && properties_) {
      return shared_.reception.sink.OnReply(*connection_,
                                            {instruction.task, *std::exchange(properties_, {})});
    }
    unasked_.Mark(CurrentTraffic().received);
    Write(Serialize(instruction));
    instruction.model = {};  // A straggler must not pin an old model.
    instruction.encoding = {};
    asked_ = std::move(instruction);
    if (asked_->kind == TaskKind::kFit) update_bytes_ = ExpectedBytes();
    if (!NeedsTurn()) Read();
  }

  void SendRunEnd(Result<GlobalModel> /*ending*/) override {
    const std::lock_guard lock(mutex_);
    if (finished_) return;
    dismissed_ = true;
    Write(Serialize(StopMessage()));
    Read();
  }

  void Close(const std::string& reason) override {
    const std::lock_guard lock(mutex_);
    End({grpc::ABORTED, reason});
  }

 private:
  void OnReadDone(bool ok) override {
    std::unique_lock lock(mutex_);
    if (!ok) return End(grpc::Status::OK);
    const TimePoint arrived = Clock::now();
    shared_.reception.sink.OnMessage(Direction::kReceived, incoming_.Length());
    std::optional<Task> asked = std::exchange(asked_, std::nullopt);
    if (!asked && dismissed_) {
      reading_ = false;
      return Read();
    }
    const uint64_t received = CurrentTraffic().received;
    if (!asked || (connection_ && unasked_.BeganBeforeTask(received, incoming_.Length()))) {
      return EndUnasked();
    }
    unasked_.Mark(received);
    lock.unlock();
    // Decoding here holds back gRPC's reading, so that whole messages do not pile up.
    if (asked->target.store == nullptr || asked->target.store->AwaitRoom(kBriefWait)) {
      return Deliver(*asked, arrived);
    }
    shared_.usher.Post([self = shared_from_this(), asked = *std::move(asked), arrived] {
      self->Deliver(asked, arrived);
    });
  }

  void OnWriteDone(bool ok) override {
    const std::lock_guard lock(mutex_);
    outbox_.pop_front();
    if (!ok || finished_) return outbox_.clear();
    if (!outbox_.empty()) return StartWrite(&outbox_.front());
    transfer_.EndDownload(CurrentTraffic());
    if (NeedsTurn() && !reading_) AskForTurn();
  }

  void OnCancel() override {
    const std::lock_guard lock(mutex_);
    cancelled_ = true;
    if (!reading_) End(grpc::Status::OK);
  }

  // The last call that gRPC makes, after every other has returned.
  void OnDone() override {
    const std::shared_ptr<Stream> last = shared_from_this();
    shared_.streams.Remove(last);
    const std::lock_guard lock(mutex_);
    done_ = true;
    pass_.reset();
    turn_.reset();
    if (connection_) {
      shared_.reception.sink.OnLeft(
          {*connection_, last_words_.empty() ? WhyClosed() : last_words_});
    } else {
      --shared_.unknown_streams;
    }
  }

  void Deliver(const Task& asked, TimePoint since) {
    std::optional<Reply> reply = Decode(asked, since);
    const std::lock_guard lock(mutex_);
    turn_.reset();
    reading_ = false;
    if (finished_) return;
    if (!reply) return EndUnasked();
    reply->fetch = Clock::now() - since;
    if (connection_) {
      shared_.reception.sink.OnReply(*connection_, *std::move(reply));
    } else if (const Status known = Authenticate(std::move(reply->answer)); !known.ok()) {
      door_.Complain(caller_.peer, known.error().message);
      End({grpc::UNAUTHENTICATED, known.error().message});
    }
    if (cancelled_ || MayReadBetweenTasks()) Read();
  }

  std::optional<Reply> Decode(const Task& asked, TimePoint since) {
    std::vector<grpc::Slice> slices;
    const bool readable = incoming_.Dump(&slices).ok();
    incoming_.Clear();
    if (!readable) return Reply{asked.task, Fail("the message could not be read")};
    std::vector<Bytes> pieces;
    pieces.reserve(slices.size());
    for (const grpc::Slice& slice : slices) {
      pieces.push_back(std::as_bytes(std::span(slice.begin(), slice.size())));
    }
    return ToReply(Rope(pieces), asked, max_message_bytes_, since);
  }

  // The rest need mutex_.

  Status Authenticate(Answer properties) {
    if (const auto* error = std::get_if<Error>(&properties)) return *error;
    if (!std::holds_alternative<TaskResponse>(properties)) properties = TaskResponse{};
    ScalarMap& values = std::get<TaskResponse>(properties).values;
    Credentials shown = caller_.credentials;
    if (const auto token = values.extract(kTokenProperty)) shown.token = TokenIn(token.mapped());
    Authenticator& gate = shared_.reception.gate;
    const auto identity =
        gate.Check(shown, values.contains("name") ? ToString(values["name"]) : "");
    if (!identity.ok()) {
      if (!shown.token.empty()) return identity.error();
      return Fail("{}; a Flower client returns a token from get_properties, as '{}'",
                  identity.error().message, kTokenProperty);
    }
    properties_ = std::move(properties);
    gate.Watch(*identity, weak_from_this());
    Join(identity->name);
    return {};
  }

  void Join(const std::string& name) {
    --shared_.unknown_streams;
    pass_ = door_.Admit(caller_.peer);
    connection_ = shared_.reception.sink.OnJoined(shared_from_this(), {caller_.peer, name});
  }

  Traffic CurrentTraffic() const { return door_.TrafficOf(caller_.peer).value_or(Traffic()); }

  // A read between tasks shows an unasked message at once. But it cannot be taken back, and so it
  // receives the next update without a turn.
  bool MayReadBetweenTasks() const {
    if (!shared_.limiter) return true;
    return update_bytes_ && shared_.limiter->HasRoomForAll(shared_.streams.size(), *update_bytes_);
  }

  // Bytes that arrive between tasks may be an unasked message, or a stranger's behind the same
  // proxy. A read tells which. Only bytes that memory could not hold end the stream without one.
  void CheckBetweenTasks() {
    const auto& budget = shared_.reception.limits.budget;
    if (!budget || ++idle_ticks_ % kTicksPerIdleCheck != 0 || door_.IsShared(caller_.peer)) return;
    const uint64_t bytes =
        unasked_.BytesArriving(CurrentTraffic().received, kTicksPerIdleCheck * kWatchInterval);
    if (bytes > budget->max_model_bytes()) return EndUnasked();
    if (bytes > 0) Read();
  }

  void EndUnasked() { End({grpc::FAILED_PRECONDITION, "it sent a message that nobody asked for"}); }

  // The size of the awaited tensors; nothing if the client chooses them.
  std::optional<size_t> ExpectedBytes() const {
    const UploadTarget& target = asked_->target;
    if (target.store == nullptr) return std::nullopt;
    if (target.takes_proposals && HasOnlyIntegers(target.store->schema())) return std::nullopt;
    return target.store->schema().byte_size();
  }

  bool NeedsTurn() const {
    if (!shared_.limiter || !asked_) return false;
    if (asked_->kind != TaskKind::kFit && asked_->kind != TaskKind::kParameters) return false;
    return ExpectedBytes().value_or(SIZE_MAX) > 2 * kProgressBytes;
  }

  void AskForTurn() {
    turn_age_ = {};
    const std::weak_ptr<Stream> weak = weak_from_this();
    const auto is_arriving = [weak] {
      const auto self = weak.lock();
      if (self == nullptr) return false;
      const std::lock_guard lock(self->mutex_);
      return self->transfer_.IsUploading(self->CurrentTraffic());
    };
    const auto on_turn = [weak](ReadLimiter::Turn turn) {
      const auto self = weak.lock();
      if (self == nullptr) return;
      const std::lock_guard lock(self->mutex_);
      if (!self->finished_) self->turn_ = std::move(turn);
      self->Read();
    };
    ReadLimiter::Request request{ExpectedBytes(), is_arriving, on_turn, weak};
    turn_ = shared_.limiter->TryTake(request);
    turn_ != nullptr ? Read() : shared_.limiter->Wait(std::move(request));
  }

  // A client that hangs in its fit must not keep other answers unread, so a turn lapses after half
  // of the round's time. The read stays posted, and its message then falls outside the budget.
  void AgeTurn(const Traffic& traffic) {
    turn_age_ = turn_ != nullptr ? turn_age_ + kWatchInterval : Duration();
    if (turn_age_ < shared_.reception.limits.round_timeout / 2) return;
    if (door_.IsShared(caller_.peer) || !transfer_.IsUploading(traffic)) turn_.reset();
  }

  // An upload that keeps others waiting must be fast enough to leave them half of the round.
  Pace RequiredPace() const {
    const StreamLimits& limits = shared_.reception.limits;
    if (turn_ == nullptr || !asked_ || !shared_.limiter->IsContested())
      return {limits.flower_stall_timeout};
    const Duration period = std::min(limits.stall_timeout, limits.round_timeout / 4);
    const double share = Seconds(period) / Seconds(limits.round_timeout / 2);
    const size_t bytes = ExpectedBytes().value_or(0);
    return {period,
            std::max(kProgressBytes, static_cast<uint64_t>(share * static_cast<double>(bytes)))};
  }

  void OnStall(const Error& stall) {
    const bool is_shared = door_.IsShared(caller_.peer);
    // There the bytes may have been another client's, and this one may still be training.
    if (is_shared && !transfer_.is_downloading()) return;
    End({grpc::DEADLINE_EXCEEDED, stall.message});
    // gRPC sends the status only after the message that is stuck.
    if (transfer_.is_downloading())
      is_shared ? context_.TryCancel() : door_.Disconnect(caller_.peer);
  }

  // gRPC does not tell us whether it ended the stream itself, over a ping or an oversized message.
  std::string WhyClosed() const {
    std::string why = "the connection closed or went silent";
    if (!asked_ || max_message_bytes_ == kMaxMessageBytes) return why;
    return fmt::format("{}, or its answer was over the --max-message-size of {}", why,
                       FormatSize(max_message_bytes_));
  }

  void Read() {
    if (!finished_ && !std::exchange(reading_, true)) StartRead(&incoming_);
  }

  // gRPC takes one write at a time.
  void Write(grpc::ByteBuffer message) {
    shared_.reception.sink.OnMessage(Direction::kSent, message.Length());
    outbox_.emplace_back().Swap(&message);
    if (outbox_.size() > 1) return;
    transfer_.BeginDownload(CurrentTraffic());
    StartWrite(&outbox_.front());
  }

  void End(const grpc::Status& status) {
    if (std::exchange(finished_, true)) return;
    last_words_ = status.error_message();
    Finish(status);
  }

  Shared& shared_;
  ConnectionAcceptor& door_ = shared_.reception.door;
  grpc::CallbackServerContext& context_;  // Until done_.
  const CallInfo caller_;
  const size_t max_message_bytes_ = shared_.reception.limits.max_message_bytes;
  grpc::ByteBuffer incoming_;

  std::mutex mutex_;  // Guards the rest.
  std::optional<ConnectionId> connection_;
  ConnectionAcceptor::Pass pass_;
  ReadLimiter::Turn turn_;
  Duration turn_age_{};
  TransferWatch transfer_;
  UnaskedWatch unasked_;
  uint64_t idle_ticks_ = 0;
  std::optional<size_t> update_bytes_;  // The expected size of the latest fit's update.
  std::optional<Answer> properties_;    // Until the runtime asks for them.
  std::optional<Task> asked_;
  std::deque<grpc::ByteBuffer> outbox_;
  std::string last_words_;
  bool reading_ = false;  // Or decoding what was read.
  bool dismissed_ = false;
  bool cancelled_ = false;
  bool finished_ = false;
  bool done_ = false;
};

class Service final : public flwr::proto::FlowerService::WithRawCallbackMethod_Join<
                          flwr::proto::FlowerService::Service> {
 public:
  explicit Service(const StreamAdmission& reception) : shared_{reception} {
    if (const auto& budget = reception.limits.budget)
      shared_.limiter.emplace(budget->flower_messages());
  }

  Reactor* Join(grpc::CallbackServerContext* context) override {
    const auto stream = std::make_shared<Stream>(shared_, *context);
    shared_.streams.Add(stream);
    return stream->Start();
  }

 private:
  void CheckTransfers() const {
    for (const std::shared_ptr<Stream>& stream : shared_.streams.All()) stream->CheckTransfer();
  }

  Shared shared_;
  Ticker ticker_{kWatchInterval, [this] { CheckTransfers(); }};
};

}  // namespace

std::unique_ptr<grpc::Service> MakeService(const StreamAdmission& reception) {
  return std::make_unique<Service>(reception);
}

}  // namespace fedagg::flower
