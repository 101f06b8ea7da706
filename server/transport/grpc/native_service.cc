#include "server/transport/grpc/native_service.h"

#include <mutex>
#include <utility>

#include <grpcpp/alarm.h>

#include "proto/native/codec.h"
#include "proto/native/grpc_frame.h"
#include "server/transport/grpc/grpc_peer.h"
#include "server/transport/native/session_manager.h"

namespace fedagg::native {
namespace {

using Reactor = grpc::ServerBidiReactor<grpc::ByteBuffer, grpc::ByteBuffer>;

// The call's certificate, and the bearer token in its metadata.
Credentials CredentialsOf(const GrpcPeer& peer, const grpc::CallbackServerContext& call) {
  Credentials credentials = peer.credentials();
  const auto entry = call.client_metadata().find(kAuthorizationKey);
  if (entry == call.client_metadata().end()) return credentials;
  const std::string_view value(entry->second.data(), entry->second.size());
  if (value.starts_with(kBearer)) credentials.token = value.substr(kBearer.size());
  return credentials;
}

// One Join call. It owns itself until gRPC is done with it. A session may hold it for longer, and
// its methods then do nothing.
class GrpcServerStream final : public Reactor, public ServerStream {
 public:
  static Reactor* Start(const ServiceContext& context, SessionManager& sessions,
                        grpc::CallbackServerContext& call) {
    auto stream = std::make_shared<GrpcServerStream>(context, sessions, call);
    stream->self_ = stream;
    // The server reads nothing from a client whose credentials are not valid.
    if (stream->AuthenticateOrEnd(/*claimed_name=*/"")) {
      stream->authenticated_ = stream->peer_.MarkAuthenticated();
      stream->Read();
    }
    return stream.get();
  }

  GrpcServerStream(const ServiceContext& context, SessionManager& sessions,
                   grpc::CallbackServerContext& call)
      : authenticator_(context.authenticator),
        stall_timeout_(context.limits.stall_timeout),
        sessions_(sessions),
        peer_(context.acceptor, call),
        credentials_(CredentialsOf(peer_, call)),
        call_(&call) {}

  void Write(ServerFrame frame) override {
    const std::lock_guard lock(mutex_);
    if (finished_) return;
    outgoing_ = EncodeFrame(frame);
    is_sending_chunk_ = frame.message.has_chunk();
    StartWrite(&outgoing_);
  }

  void End(CloseReason close_reason, const std::string& reason) override {
    if (close_reason == CloseReason::kDone) return EndWith(grpc::Status::OK);
    EndWith({close_reason == CloseReason::kRefused ? grpc::ABORTED : grpc::UNAVAILABLE, reason});
  }

  std::optional<Traffic> ReadTraffic() const override {
    return peer_.IsShared() ? std::nullopt : peer_.ReadTraffic();
  }

 private:
  void OnReadDone(bool ok) override {
    const std::shared_ptr<Session> session = CurrentSession();
    const std::optional<ClientFrame> frame =
        ok ? TakeFrame<v1::ClientMessage>(incoming_) : std::nullopt;
    if (!frame) {
      if (session != nullptr) session->OnDisconnect(*this);
      return End(CloseReason::kReconnect, "the stream was cut");
    }
    if (session != nullptr) {
      session->OnMessage(*this, *frame);
    } else {
      OnHello(frame->message.hello());
    }
    Read();
  }

  void OnWriteDone(bool ok) override {
    {
      const std::lock_guard lock(mutex_);
      outgoing_.Clear();  // A chunk must not keep its model alive after it is sent.
      is_sending_chunk_ = false;
    }
    if (const auto session = CurrentSession(); ok && session != nullptr) session->OnWritten(*this);
  }

  // This is the last call that gRPC makes. All its other calls have returned.
  void OnDone() override {
    {
      const std::lock_guard lock(mutex_);
      call_ = nullptr;
    }
    authenticated_.reset();
    session_.reset();
    self_.reset();
  }

  std::optional<Identity> AuthenticateOrEnd(const std::string& claimed_name) {
    Result<Identity> identity = authenticator_.Authenticate(credentials_, claimed_name);
    if (identity.ok()) return *std::move(identity);
    EndWith(peer_.Reject(identity.error()));
    return std::nullopt;
  }

  void OnHello(const v1::Hello& hello) {
    const std::optional<Identity> identity = AuthenticateOrEnd(hello.name());
    if (!identity) return;
    // The Welcome may be written before Open returns. The lock makes OnWriteDone wait for session_.
    const std::lock_guard lock(session_mutex_);
    auto session = authenticator_.OpenAndWatch(*identity, [&](const std::string& name) {
      return sessions_.Open(hello, {peer_.address(), name, identity->credential()}, self_);
    });
    if (!session.ok()) return EndWith({grpc::INVALID_ARGUMENT, session.error().message});
    session_ = *std::move(session);
  }

  std::shared_ptr<Session> CurrentSession() {
    const std::lock_guard lock(session_mutex_);
    return session_;
  }

  void Read() {
    const std::lock_guard lock(mutex_);
    if (!finished_) StartRead(&incoming_);
  }

  void EndWith(const grpc::Status& status) {
    const std::lock_guard lock(mutex_);
    if (std::exchange(finished_, true)) return;
    if (is_sending_chunk_) CancelIfStuck();
    Finish(status);
  }

  // gRPC sends the status only after the last chunk, and that chunk keeps a whole model alive. So a
  // client that has stopped reading must not keep the call open. The caller must hold mutex_.
  void CancelIfStuck() {
    const auto cancel = [weak = std::weak_ptr(self_)](bool is_due) {
      const auto self = is_due ? weak.lock() : nullptr;
      if (self == nullptr) return;
      const std::lock_guard lock(self->mutex_);
      if (self->call_ == nullptr) return;
      if (self->peer_.IsShared()) return self->call_->TryCancel();
      self->peer_.Disconnect();  // Cancelling does not end a write that is stuck in the socket.
    };
    cancel_alarm_.emplace().Set(std::chrono::system_clock::now() + stall_timeout_, cancel);
  }

  Authenticator& authenticator_;
  const Duration stall_timeout_;
  SessionManager& sessions_;
  const GrpcPeer peer_;
  const Credentials credentials_;
  std::shared_ptr<GrpcServerStream> self_;
  ConnectionAcceptor::AuthenticatedGuard authenticated_;
  grpc::ByteBuffer incoming_;

  std::mutex session_mutex_;  // Lock order: this mutex, the session's mutex, mutex_.
  std::shared_ptr<Session> session_;

  std::mutex mutex_;                   // Guards the rest.
  grpc::CallbackServerContext* call_;  // Null once gRPC is done with the call.
  grpc::ByteBuffer outgoing_;
  bool is_sending_chunk_ = false;
  std::optional<grpc::Alarm> cancel_alarm_;
  bool finished_ = false;
};

class Service final : public v1::Federation::WithRawCallbackMethod_Join<v1::Federation::Service> {
 public:
  explicit Service(const ServiceContext& context)
      : context_(context),
        sessions_(context.sink, context.limits.stall_timeout,
                  context.limits.budget ? context.limits.budget->network()
                                        : MemoryBudget::kMaxNetworkBytes) {}

  Reactor* Join(grpc::CallbackServerContext* call) override {
    return GrpcServerStream::Start(context_, sessions_, *call);
  }

 private:
  const ServiceContext& context_;
  SessionManager sessions_;
};

}  // namespace

std::unique_ptr<grpc::Service> MakeService(const ServiceContext& context) {
  return std::make_unique<Service>(context);
}

}  // namespace fedagg::native
