#include "tests/cluster/network.h"

#include <atomic>

#include "core/concurrency/blocking_queue.h"

namespace fedagg {

// The server's end of a stream. The client's own threads make the calls that gRPC's threads would
// make.
class Network::ServerEnd final : public native::ServerStream {
 public:
  using Item = std::variant<v1::ServerMessage, sdk::Hangup>;

  void Write(v1::ServerMessage message) override { down.Post(std::move(message)); }
  void End(native::CloseReason close_reason, const std::string& reason) override {
    using enum sdk::Hangup::Kind;
    down.Post(
        sdk::Hangup{reason, close_reason == native::CloseReason::kRefused ? kRefusal : kPassing});
  }

  BlockingQueue<Item> down;
};

class Network::ClientStream final : public sdk::ClientStream {
 public:
  ClientStream(Network& network, Meddler meddler)
      : network_(network), meddler_(std::move(meddler)) {}

  bool Write(const v1::ClientMessage& original) override {
    v1::ClientMessage message = original;
    const Fate fate = meddler_.up ? meddler_.up(message) : Fate::kDeliver;
    if (fate == Fate::kCut) Cancel();
    if (cut_ || fate == Fate::kLose) return !cut_;
    const std::shared_lock lock(network_.mutex_);
    if (network_.sessions_ == nullptr) return Cancel(), false;
    if (message.has_hello()) {
      session_ =
          *network_.sessions_->Open(message.hello(), message.hello().name(), "wire", server_end_);
    } else {
      session_->OnMessage(*server_end_, message);
    }
    return true;
  }

  bool Read(v1::ServerMessage& message) override {
    for (Fate fate = Fate::kLose; fate != Fate::kDeliver;) {
      ServerEnd::Item item = *server_end_->down.Take();
      if (auto* hangup = std::get_if<sdk::Hangup>(&item)) return hangup_ = *hangup, false;
      message = std::get<v1::ServerMessage>(std::move(item));
      fate = meddler_.down ? meddler_.down(message) : Fate::kDeliver;
      if (fate == Fate::kCut || cut_) return cut_ = true, false;
      session_->OnWritten(*server_end_);
    }
    return true;
  }

  void Cancel() override {
    cut_ = true;
    server_end_->End(native::CloseReason::kReconnect, "cut");
  }

  sdk::Hangup Finish() override {
    if (session_ != nullptr) session_->OnDisconnect(*server_end_);
    return hangup_;
  }

 private:
  Network& network_;
  Meddler meddler_;
  std::shared_ptr<ServerEnd> server_end_ = std::make_shared<ServerEnd>();
  std::shared_ptr<native::Session> session_;
  std::atomic<bool> cut_ = false;
  sdk::Hangup hangup_{"cut"};
};

void Network::Plug(native::SessionManager* sessions) {
  const std::lock_guard lock(mutex_);
  sessions_ = sessions;
}

sdk::Dialer Network::DialerWith(Meddler meddler) {
  return [this, meddler = std::move(meddler)] {
    return std::make_unique<ClientStream>(*this, meddler);
  };
}

}  // namespace fedagg
