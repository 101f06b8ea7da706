#include "server/transport/flower/service.h"

#include <deque>
#include <mutex>
#include <optional>
#include <utility>
#include <vector>

#include "core/base/units.h"
#include "proto/flower/limits.h"
#include "proto/flower/messages.h"
#include "proto/flower/tensors.h"
#include "proto/flower/transport.grpc.pb.h"
#include "server/transport/flower/translate.h"

namespace fedagg::flower {
namespace {

using Reactor = grpc::ServerBidiReactor<grpc::ByteBuffer, grpc::ByteBuffer>;

grpc::ByteBuffer Serialize(const flwr::proto::ServerMessage& message) {
  const grpc::Slice slice(message.SerializeAsString());
  return {&slice, 1};
}

// "ipv6:%5B::1%5D:50123" becomes "[::1]:50123".
std::string PlainPeer(std::string_view peer) {
  peer.remove_prefix(peer.find(':') + 1);
  const size_t close = peer.find("%5D");
  if (!peer.starts_with("%5B") || close == std::string_view::npos) return std::string(peer);
  return fmt::format("[{}]{}", peer.substr(3, close - 3), peer.substr(close + 3));
}

// Encodes each global model once, as slices that all clients' messages share. Thread-safe.
class InstructionEncoder {
 public:
  grpc::ByteBuffer Encode(const Instruction& instruction) {
    if (instruction.model == nullptr) return Serialize(ToMessage(instruction));
    const std::lock_guard lock(mutex_);
    if (encoded_ == nullptr || encoded_->model() != instruction.model) Load(instruction.model);
    slices_.front() = SerializeUpToParameters(ToMessage(instruction), encoded_->size());
    return {slices_.data(), slices_.size()};
  }

 private:
  using Owner = std::shared_ptr<const EncodedModel>;

  // Each slice keeps the model alive for as long as gRPC is still sending it.
  void Load(const SealedModel& model) {
    encoded_ = std::make_shared<EncodedModel>(model);
    slices_.resize(1);
    for (const Bytes piece : encoded_->pieces()) {
      slices_.emplace_back(
          const_cast<std::byte*>(piece.data()), piece.size(),
          [](void* owner) { delete static_cast<Owner*>(owner); }, new Owner(encoded_));
    }
  }

  std::mutex mutex_;
  Owner encoded_;                    // Guarded by mutex_.
  std::vector<grpc::Slice> slices_;  // Guarded by mutex_. The first differs for each client.
};

// What the streams of one service share.
struct Shared {
  TransportSink& sink;
  size_t max_message_bytes;
  InstructionEncoder encoder;
};

// One client's stream. A read is always posted, which is how a disconnection shows at once. The
// stream owns itself until gRPC is done with it; the runtime may hold it, inert, for longer.
class Stream final : public Reactor, public Link {
 public:
  static Reactor* Start(Shared& shared, const std::string& peer) {
    auto stream = std::make_shared<Stream>(shared);
    stream->self_ = stream;
    stream->connection_ = shared.sink.OnJoined(stream, peer);
    stream->Read();
    return stream.get();
  }

  explicit Stream(Shared& shared) : shared_(shared) {}

  void Offer(Instruction instruction) override {
    const std::lock_guard lock(mutex_);
    if (finished_) return;
    Write(shared_.encoder.Encode(instruction));
    instruction.model.reset();  // A straggler must not pin an old model.
    asked_ = std::move(instruction);
  }

  void Dismiss() override {
    const std::lock_guard lock(mutex_);
    if (finished_) return;
    dismissed_ = true;
    Write(Serialize(StopMessage()));
  }

  void Close(const std::string& reason) override { End({grpc::StatusCode::ABORTED, reason}); }

 private:
  void OnReadDone(bool ok) override {
    if (!ok) return End(grpc::Status::OK);
    std::unique_lock lock(mutex_);
    const std::optional<Instruction> asked = std::exchange(asked_, std::nullopt);
    const bool dismissed = dismissed_;
    lock.unlock();

    if (asked) {
      shared_.sink.OnReply(connection_, Decode(*asked));
    } else if (!dismissed) {
      return End(
          {grpc::StatusCode::FAILED_PRECONDITION, "it sent a message that nobody asked for"});
    }
    Read();
  }

  void OnWriteDone(bool ok) override {
    const std::lock_guard lock(mutex_);
    outbox_.pop_front();
    if (ok && !finished_ && !outbox_.empty()) StartWrite(&outbox_.front());
  }

  // The last call that gRPC makes, after every other has returned.
  void OnDone() override {
    shared_.sink.OnLeft(connection_, last_words_.empty() ? WhyClosed() : last_words_);
    self_.reset();
  }

  // gRPC does not tell us whether it ended the stream itself, over a ping or an oversized message.
  std::string WhyClosed() const {
    std::string why = "the connection closed or went silent";
    if (!asked_ || shared_.max_message_bytes == kMaxMessageBytes) return why;
    return fmt::format("{}, or its answer was over the --max-message-size of {}", why,
                       FormatSize(shared_.max_message_bytes));
  }

  Reply Decode(const Instruction& asked) {
    std::vector<grpc::Slice> slices;
    const bool readable = incoming_.Dump(&slices).ok();
    incoming_.Clear();
    if (!readable) return {asked.task, Fail("the message could not be read")};
    std::vector<Bytes> pieces;
    pieces.reserve(slices.size());
    for (const grpc::Slice& slice : slices) {
      pieces.push_back(std::as_bytes(std::span(slice.begin(), slice.size())));
    }
    return ToReply(Rope(pieces), asked, shared_.max_message_bytes);
  }

  void Read() {
    const std::lock_guard lock(mutex_);
    if (!finished_) StartRead(&incoming_);
  }

  // Needs mutex_. gRPC takes one write at a time.
  void Write(grpc::ByteBuffer message) {
    outbox_.emplace_back().Swap(&message);
    if (outbox_.size() == 1) StartWrite(&outbox_.front());
  }

  void End(const grpc::Status& status) {
    const std::lock_guard lock(mutex_);
    if (std::exchange(finished_, true)) return;
    last_words_ = status.error_message();
    Finish(status);
  }

  Shared& shared_;
  std::shared_ptr<Stream> self_;
  ConnectionId connection_{};
  grpc::ByteBuffer incoming_;

  std::mutex mutex_;  // Guards the rest.
  std::optional<Instruction> asked_;
  std::deque<grpc::ByteBuffer> outbox_;
  std::string last_words_;
  bool dismissed_ = false;
  bool finished_ = false;
};

class Service final : public flwr::proto::FlowerService::WithRawCallbackMethod_Join<
                          flwr::proto::FlowerService::Service> {
 public:
  Service(TransportSink& sink, size_t max_message_bytes) : shared_{sink, max_message_bytes, {}} {}

  Reactor* Join(grpc::CallbackServerContext* context) override {
    return Stream::Start(shared_, PlainPeer(context->peer()));
  }

 private:
  Shared shared_;
};

}  // namespace

std::unique_ptr<grpc::Service> MakeService(TransportSink& sink, size_t max_message_bytes) {
  return std::make_unique<Service>(sink, max_message_bytes);
}

}  // namespace fedagg::flower
