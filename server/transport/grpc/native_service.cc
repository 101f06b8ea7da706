#include "server/transport/grpc/native_service.h"

#include <mutex>
#include <utility>

#include "proto/native/codec.h"
#include "proto/native/federation.grpc.pb.h"
#include "server/transport/native/session_manager.h"

namespace fedagg::native {
namespace {

using Reactor = grpc::ServerBidiReactor<v1::ClientMessage, v1::ServerMessage>;

std::string TokenOf(const grpc::CallbackServerContext& context) {
  const auto entry = context.client_metadata().find(kAuthorizationKey);
  if (entry == context.client_metadata().end()) return {};
  const std::string_view value(entry->second.data(), entry->second.size());
  return value.starts_with(kBearer) ? std::string(value.substr(kBearer.size())) : std::string();
}

// It owns itself until gRPC is done with it; a session may hold it, inert, for longer.
class Stream final : public Reactor, public ServerStream {
 public:
  static Reactor* Start(const StreamAdmission& reception, SessionManager& sessions,
                        CallInfo caller) {
    auto stream = std::make_shared<Stream>(reception, sessions, std::move(caller));
    stream->self_ = stream;
    // Nothing is read from a stranger.
    if (stream->Identify("")) {
      stream->pass_ = reception.door.Admit(stream->caller_.peer);
      stream->Read();
    }
    return stream.get();
  }

  Stream(const StreamAdmission& reception, SessionManager& sessions, CallInfo caller)
      : reception_(reception), sessions_(sessions), caller_(std::move(caller)) {}

  void Write(v1::ServerMessage message) override {
    const std::lock_guard lock(mutex_);
    if (finished_) return;
    outgoing_ = std::move(message);
    StartWrite(&outgoing_);
  }

  void End(CloseReason ending, const std::string& reason) override {
    if (ending == CloseReason::kDone) return EndWith(grpc::Status::OK);
    EndWith({ending == CloseReason::kRefused ? grpc::ABORTED : grpc::UNAVAILABLE, reason});
  }

 private:
  void OnReadDone(bool ok) override {
    const std::shared_ptr<Session> session = Attached();
    if (!ok) {
      if (session != nullptr) session->OnCut(*this);
      return End(CloseReason::kDialAgain, "the stream was cut");
    }
    session != nullptr ? session->OnMessage(*this, incoming_) : Greet(incoming_.hello());
    incoming_.Clear();
    Read();
  }

  void OnWriteDone(bool ok) override {
    if (const auto session = Attached(); ok && session != nullptr) session->OnWritten(*this);
  }

  // The last call that gRPC makes, after every other has returned.
  void OnDone() override {
    pass_.reset();
    session_.reset();
    self_.reset();
  }

  std::optional<Identity> Identify(const std::string& claimed_name) {
    Result<Identity> identity = reception_.gate.Check(caller_.credentials, claimed_name);
    if (identity.ok()) return *std::move(identity);
    reception_.door.Complain(caller_.peer, identity.error().message);
    EndWith({grpc::UNAUTHENTICATED, identity.error().message});
    return std::nullopt;
  }

  void Greet(const v1::Hello& hello) {
    const std::optional<Identity> identity = Identify(hello.name());
    if (!identity) return;
    const std::lock_guard attaching(session_mutex_);  // The welcome may be written before we know.
    auto session = sessions_.Open(hello, identity->name, caller_.peer, self_);
    if (!session.ok()) return EndWith({grpc::INVALID_ARGUMENT, session.error().message});
    session_ = *std::move(session);
    reception_.gate.Watch(*identity, session_);
  }

  std::shared_ptr<Session> Attached() {
    const std::lock_guard lock(session_mutex_);
    return session_;
  }

  void Read() {
    const std::lock_guard lock(mutex_);
    if (!finished_) StartRead(&incoming_);
  }

  void EndWith(const grpc::Status& status) {
    const std::lock_guard lock(mutex_);
    if (!std::exchange(finished_, true)) Finish(status);
  }

  const StreamAdmission& reception_;
  SessionManager& sessions_;
  const CallInfo caller_;
  std::shared_ptr<Stream> self_;
  ConnectionAcceptor::Pass pass_;
  v1::ClientMessage incoming_;

  std::mutex session_mutex_;  // Taken before the session's own, and that before mutex_.
  std::shared_ptr<Session> session_;

  std::mutex mutex_;  // Guards the rest.
  v1::ServerMessage outgoing_;
  bool finished_ = false;
};

class Service final : public v1::Federation::CallbackService {
 public:
  explicit Service(const StreamAdmission& reception)
      : reception_(reception),
        sessions_(reception.sink, reception.limits.stall_timeout,
                  reception.limits.budget ? reception.limits.budget->network()
                                          : MemoryBudget::kMaxNetworkBytes) {}

  Reactor* Join(grpc::CallbackServerContext* context) override {
    CallInfo caller = CallerOf(*context);
    caller.credentials.token = TokenOf(*context);
    return Stream::Start(reception_, sessions_, std::move(caller));
  }

 private:
  const StreamAdmission& reception_;
  SessionManager sessions_;
};

}  // namespace

std::unique_ptr<grpc::Service> MakeService(const StreamAdmission& reception) {
  return std::make_unique<Service>(reception);
}

}  // namespace fedagg::native
