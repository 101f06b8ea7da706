#include "tests/cluster/network.h"

#include <atomic>

#include "core/concurrency/blocking_queue.h"

namespace fedagg {
namespace {

// Returns the message that a peer would read from the wire.
template <typename Message>
Message Received(const native::Frame<Message>& frame) {
  Message message;
  FEDAGG_CHECK(message.ParseFromString(frame.EncodeHeader() + frame.chunk_data.rope().ToString()));
  return message;
}

}  // namespace

// The server's end of a stream. The client's own threads make the calls that gRPC's threads would
// make.
class Network::ServerEnd final : public native::ServerStream {
 public:
  using Item = std::variant<v1::ServerMessage, sdk::StreamEnd>;

  void Write(native::ServerFrame frame) override { down.Post(Received(frame)); }
  void End(native::CloseReason close_reason, const std::string& reason) override {
    using enum sdk::StreamEnd::Kind;
    down.Post(sdk::StreamEnd{
        reason, close_reason == native::CloseReason::kRefused ? kRefusal : kTransient});
  }

  BlockingQueue<Item> down;
};

class Network::ClientStream final : public sdk::ClientStream {
 public:
  ClientStream(Network& network, Interceptor interceptor)
      : network_(network), interceptor_(std::move(interceptor)) {}

  bool Write(const native::ClientFrame& frame) override {
    v1::ClientMessage message = Received(frame);
    const MessageAction action =
        interceptor_.up ? interceptor_.up(message) : MessageAction::kDeliver;
    if (action == MessageAction::kDisconnect) Cancel();
    if (disconnected_ || action == MessageAction::kDrop) return !disconnected_;
    const std::shared_lock lock(network_.mutex_);
    if (network_.sessions_ == nullptr) return Cancel(), false;
    if (message.has_hello()) {
      session_ =
          *network_.sessions_->Open(message.hello(), {"wire", message.hello().name()}, server_end_);
    } else {
      session_->OnMessage(*server_end_, native::ClientFrame::Of(std::move(message)));
    }
    return true;
  }

  bool Read(native::ServerFrame& frame) override {
    v1::ServerMessage message;
    for (MessageAction action = MessageAction::kDrop; action != MessageAction::kDeliver;) {
      ServerEnd::Item item = *server_end_->down.Take();
      if (auto* hangup = std::get_if<sdk::StreamEnd>(&item)) return end_ = *hangup, false;
      message = std::get<v1::ServerMessage>(std::move(item));
      action = interceptor_.down ? interceptor_.down(message) : MessageAction::kDeliver;
      if (action == MessageAction::kDisconnect || disconnected_) return disconnected_ = true, false;
      session_->OnWritten(*server_end_);
    }
    frame = native::ServerFrame::Of(std::move(message));
    return true;
  }

  void Cancel() override {
    disconnected_ = true;
    server_end_->End(native::CloseReason::kReconnect, "cut");
  }

  sdk::StreamEnd Finish() override {
    if (session_ != nullptr) session_->OnDisconnect(*server_end_);
    return end_;
  }

 private:
  Network& network_;
  Interceptor interceptor_;
  std::shared_ptr<ServerEnd> server_end_ = std::make_shared<ServerEnd>();
  std::shared_ptr<native::Session> session_;
  std::atomic<bool> disconnected_ = false;
  sdk::StreamEnd end_{"cut"};
};

void Network::SetServer(native::SessionManager* sessions) {
  const std::lock_guard lock(mutex_);
  sessions_ = sessions;
}

sdk::Dialer Network::DialerWith(Interceptor interceptor) {
  return [this, interceptor = std::move(interceptor)] {
    return std::make_unique<ClientStream>(*this, interceptor);
  };
}

}  // namespace fedagg
