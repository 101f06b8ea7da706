#include "server/transport/flower/service.h"

#include <atomic>
#include <deque>
#include <mutex>
#include <optional>
#include <utility>
#include <vector>

#include "core/base/text.h"
#include "core/base/units.h"
#include "core/base/worker.h"
#include "proto/flower/tensors.h"
#include "proto/flower/transport.grpc.pb.h"
#include "server/transport/flower/encoder.h"
#include "server/transport/flower/translate.h"
#include "server/transport/flower/turnstile.h"

namespace fedagg::flower {
namespace {

using Reactor = grpc::ServerBidiReactor<grpc::ByteBuffer, grpc::ByteBuffer>;

constexpr size_t kMaxUnknownStreams = 4 * kMaxStrangers;
// Half of what HTTP/2 lets a client send unasked, and far more than its pings take.
constexpr size_t kArrivalBytes = size_t{32} << 10;
// For the update before to be folded, and too short for other streams to notice.
constexpr Duration kBriefWait = std::chrono::milliseconds(100);

// As it was read from a file, perhaps: as bytes, or with a line's end.
std::string TokenIn(const Scalar& property) {
  const auto* blob = std::get_if<Blob>(&property);
  return std::string(Trim(blob != nullptr ? blob->bytes : ToString(property)));
}

// What the streams of one service share.
struct Shared {
  const Reception& reception;
  std::atomic<size_t> unknown_streams = 0;
  std::optional<Turnstile> turnstile;
  Worker usher;  // Decodes the updates that have to wait for room, or be spilled.
};

// One client's stream. It owns itself until gRPC is done with it; the runtime may hold it, inert,
// for longer. Without a turnstile a read is always posted, so that even half a close shows at once.
//
// The token is among the properties. So a server that needs one asks for them before the runtime
// hears of the client, and answers the runtime's own request with the same.
class Stream final : public Reactor, public Link, public std::enable_shared_from_this<Stream> {
 public:
  Stream(Shared& shared, Caller caller) : shared_(shared), caller_(std::move(caller)) {}

  Reactor* Start() {
    const std::lock_guard lock(mutex_);
    self_ = shared_from_this();
    ++shared_.unknown_streams;
    if (shared_.reception.gate.is_open()) {
      Join();
    } else if (shared_.unknown_streams > kMaxUnknownStreams) {
      End({grpc::RESOURCE_EXHAUSTED, "too many streams have not authenticated"});
    } else {
      asked_ = Instruction{.kind = TaskKind::kProperties};
      Write(Serialize(*asked_));
    }
    if (asked_ || !shared_.turnstile) Read();
    return this;
  }

  Status CheckFits(const SealedModel& model) const override {
    return CheckModelFits(model, max_message_bytes_);
  }

  Encoder encoder() const override { return Encode; }

  void Offer(Instruction instruction) override {
    const std::lock_guard lock(mutex_);
    if (finished_) return;
    if (instruction.kind == TaskKind::kProperties && properties_) {
      return shared_.reception.sink.OnReply(*connection_,
                                            {instruction.task, *std::exchange(properties_, {})});
    }
    Write(Serialize(instruction));
    instruction.model = {};  // A straggler must not pin an old model.
    instruction.encoding = {};
    asked_ = std::move(instruction);
    if (!NeedsTurn()) Read();
  }

  void Dismiss(Result<GlobalModel> /*ending*/) override {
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
    std::optional<Instruction> asked = std::exchange(asked_, std::nullopt);
    if (!asked && !dismissed_) {
      return End({grpc::FAILED_PRECONDITION, "it sent a message that nobody asked for"});
    }
    if (!asked) {
      reading_ = false;
      return Read();
    }
    lock.unlock();
    // Decoding here holds back gRPC's reading, so that whole messages do not pile up.
    if (asked->target.store == nullptr || asked->target.store->AwaitRoom(kBriefWait)) {
      return Deliver(*asked, arrived);
    }
    shared_.usher.Post(
        [self = self_, asked = *std::move(asked), arrived] { self->Deliver(asked, arrived); });
  }

  void OnWriteDone(bool ok) override {
    const std::lock_guard lock(mutex_);
    outbox_.pop_front();
    if (!ok || finished_) return;
    if (!outbox_.empty()) return StartWrite(&outbox_.front());
    if (NeedsTurn() && !reading_) WaitForTurn();
  }

  void OnCancel() override {
    const std::lock_guard lock(mutex_);
    cancelled_ = true;
    if (!reading_) End(grpc::Status::OK);
  }

  // The last call that gRPC makes, after every other has returned.
  void OnDone() override {
    const std::shared_ptr<Stream> last = std::move(self_);
    const std::lock_guard lock(mutex_);
    pass_.reset();
    turn_.reset();
    if (connection_) {
      shared_.reception.sink.OnLeft(
          {*connection_, last_words_.empty() ? WhyClosed() : last_words_});
    } else {
      --shared_.unknown_streams;
    }
  }

  void Deliver(const Instruction& asked, TimePoint since) {
    Reply reply = Decode(asked, since);
    reply.fetch = Clock::now() - since;
    const std::lock_guard lock(mutex_);
    turn_.reset();
    reading_ = false;
    if (finished_) return;
    if (connection_) {
      shared_.reception.sink.OnReply(*connection_, std::move(reply));
    } else if (const Status known = Authenticate(std::move(reply.answer)); !known.ok()) {
      shared_.reception.door.Complain(caller_.peer, known.error().message);
      End({grpc::UNAUTHENTICATED, known.error().message});
    }
    if (cancelled_ || !shared_.turnstile) Read();
  }

  Reply Decode(const Instruction& asked, TimePoint since) {
    std::vector<grpc::Slice> slices;
    const bool readable = incoming_.Dump(&slices).ok();
    incoming_.Clear();
    if (!readable) return {asked.task, Fail("the message could not be read")};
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
    if (!std::holds_alternative<Report>(properties)) properties = Report{};
    ScalarMap& values = std::get<Report>(properties).values;
    Credentials shown = caller_.credentials;
    if (const auto token = values.extract(kTokenProperty)) shown.token = TokenIn(token.mapped());
    Gate& gate = shared_.reception.gate;
    const auto identity =
        gate.Check(shown, values.contains("name") ? ToString(values["name"]) : "");
    if (!identity.ok()) {
      if (!shown.token.empty()) return identity.error();
      return Fail("{}; a Flower client returns a token from get_properties, as '{}'",
                  identity.error().message, kTokenProperty);
    }
    values["name"] = identity->name;
    properties_ = std::move(properties);
    gate.Watch(*identity, weak_from_this());
    Join();
    return {};
  }

  void Join() {
    --shared_.unknown_streams;
    pass_ = shared_.reception.door.Admit(caller_.peer);
    connection_ = shared_.reception.sink.OnJoined(self_, caller_.peer);
  }

  bool NeedsTurn() const {
    return shared_.turnstile && asked_ && asked_->target.store != nullptr &&
           asked_->target.store->schema().byte_size() > 2 * kArrivalBytes;
  }

  void WaitForTurn() {
    const Door& door = shared_.reception.door;
    const uint64_t before = door.BytesFrom(caller_.peer);
    shared_.turnstile->Wait(
        {.bytes = asked_->target.store->schema().byte_size(),
         .is_arriving = [&door, peer = caller_.peer,
                         before] { return door.BytesFrom(peer) >= before + kArrivalBytes; },
         .on_turn =
             [weak = weak_from_this()](Turnstile::Turn turn) {
               const auto self = weak.lock();
               if (self == nullptr) return;
               const std::lock_guard lock(self->mutex_);
               if (!self->finished_) self->turn_ = std::move(turn);
               self->Read();
             },
         .stream = weak_from_this()});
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
    if (outbox_.size() == 1) StartWrite(&outbox_.front());
  }

  void End(const grpc::Status& status) {
    if (std::exchange(finished_, true)) return;
    last_words_ = status.error_message();
    Finish(status);
  }

  Shared& shared_;
  const Caller caller_;
  const size_t max_message_bytes_ = shared_.reception.limits.max_message_bytes;
  std::shared_ptr<Stream> self_;
  grpc::ByteBuffer incoming_;

  std::mutex mutex_;  // Guards the rest.
  std::optional<ConnectionId> connection_;
  Door::Pass pass_;
  Turnstile::Turn turn_;
  std::optional<Answer> properties_;  // Until the runtime asks for them.
  std::optional<Instruction> asked_;
  std::deque<grpc::ByteBuffer> outbox_;
  std::string last_words_;
  bool reading_ = false;  // Or decoding what was read.
  bool dismissed_ = false;
  bool cancelled_ = false;
  bool finished_ = false;
};

class Service final : public flwr::proto::FlowerService::WithRawCallbackMethod_Join<
                          flwr::proto::FlowerService::Service> {
 public:
  explicit Service(const Reception& reception) : shared_{reception} {
    if (const auto& budget = reception.limits.budget)
      shared_.turnstile.emplace(budget->flower_messages());
  }

  Reactor* Join(grpc::CallbackServerContext* context) override {
    return std::make_shared<Stream>(shared_, CallerOf(*context))->Start();
  }

 private:
  Shared shared_;
};

}  // namespace

std::unique_ptr<grpc::Service> MakeService(const Reception& reception) {
  return std::make_unique<Service>(reception);
}

}  // namespace fedagg::flower
