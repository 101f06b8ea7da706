#include "server/transport/supernode/fleet_connection.h"

#include <poll.h>

#include "core/io/protobuf_wire.h"
#include "core/json/json.h"
#include "server/transport/supernode/requests.h"

namespace fedagg::supernode {
namespace {

constexpr std::string_view kPathPrefix = "/v1/fleet/";
constexpr size_t kMaxSmallRequestBytes = size_t{16} << 10;

// What each status makes a node do.
constexpr unsigned kExit = 401;
constexpr unsigned kDropMessage = 403;
constexpr unsigned kTryAgain = 503;
constexpr unsigned kBadRequest = 400;

// A node prints `detail` if it is refused as it starts.
HttpResponse Refusal(unsigned status, std::string_view reason) {
  return {status, json::Dump({{"code", status}, {"detail", reason}}, -1)};
}

HttpResponse Ok(const google::protobuf::MessageLite& message) {
  return {.start = message.SerializeAsString()};
}

HttpResponse Succeeded() {
  fleet::Success success;
  success.set_success(true);
  return Ok(success);
}

std::string PeerOfSocket(int socket) {
  Descriptor borrowed(socket);
  std::string peer = PeerOf(borrowed);
  borrowed.Release();
  return peer;
}

bool IsOnThisMachine(const std::string& peer) {
  const Result<Address> address = Address::Parse(peer);
  return address.ok() && address->IsThisMachine();
}

class FleetConnection final : public HttpConnection {
 public:
  FleetConnection(FleetService& service, int socket)
      : service_(service),
        socket_(socket),
        peer_(PeerOfSocket(socket)),
        may_damage_bytes_(!service.has_tls && !IsOnThisMachine(peer_)),
        authentication_(service.authenticator) {}

  // The body of a refused request is still read, or else the node would not see the refusal.
  void OnHeaders(const HttpRequest& request) override {
    call_ = {.bytes = request.body_bytes};
    if (request.method != "POST" || !request.path.starts_with(kPathPrefix)) {
      call_.refusal = Refusal(404, "this port serves only Flower's Fleet API");
      return;
    }
    call_.name = request.path.substr(kPathPrefix.size());
    auto caller =
        authentication_.Authenticate(request, IsOneOf(call_.name, {"pull-object", "push-object"}));
    if (!caller.ok()) {
      service_.acceptor.LogRejection(peer_, "as a SuperNode, " + caller.error().message);
      call_.refusal = Refusal(kExit, "the server refuses this node: " + caller.error().message);
      return;
    }
    if (guard_ == nullptr) guard_ = service_.acceptor.MarkAuthenticated(peer_);
    call_.caller = *std::move(caller);
    call_.node = service_.nodes.Find(call_.caller->fingerprint);
    if (call_.node != nullptr) call_.node->OnHeard();
    if (call_.name == "push-object") {
      if (call_.node != nullptr) call_.object = call_.node->ReserveObject(call_.bytes);
      if (call_.object == nullptr) call_.refusal = NotWanted();
    } else if (call_.name != "push-messages" && call_.bytes > kMaxSmallRequestBytes) {
      call_.refusal = Refusal(413, "the request is too large");
    }
  }

  void OnBody(size_t offset, Bytes piece) override {
    if (call_.node != nullptr) call_.node->OnHeard();
    if (call_.refusal) return;
    if (call_.object == nullptr) {
      call_.body += AsText(piece);
    } else if (!call_.object->Write(offset, piece).ok()) {
      call_.refusal = Refusal(kTryAgain, "the server cannot store the object");
    }
  }

  HttpResponse Respond() override {
    HttpResponse response = call_.refusal ? *call_.refusal : Dispatch();
    if (call_.caller) {
      TransportSink& sink = service_.context.sink;
      sink.OnMessage(Direction::kReceived, call_.bytes);
      sink.OnMessage(Direction::kSent, response.start.size() + response.rest.size());
    }
    call_ = {};
    return response;
  }

 private:
  // The request that is being received.
  struct Call {
    size_t bytes = 0;
    std::string name;
    std::optional<HttpResponse> refusal;
    std::optional<AuthenticatedNode> caller;
    std::shared_ptr<Node> node;          // Null if the caller has not joined.
    std::shared_ptr<StoredBody> object;  // The body of push-object.
    std::string body;                    // The body of any other call.
  };

  static HttpResponse NotWanted() { return Refusal(kDropMessage, "this task is over"); }

  HttpResponse Dispatch() {
    const std::string& name = call_.name;
    if (IsOneOf(name, {"register-node", "activate-node"})) return Activate();
    if (IsOneOf(name, {"deactivate-node", "unregister-node"})) return Deactivate();
    if (call_.node != nullptr && call_.node->state() == Node::State::kClosed) {
      return Refusal(kExit, call_.node->close_reason());
    }
    if (name == "send-node-heartbeat") return Succeeded();
    if (name == "pull-messages") return PullMessages();
    if (name == "get-run") return WithRequest(&FleetConnection::GetRun);
    if (name == "get-fab") return WithRequest(&FleetConnection::GetFab);
    if (call_.node == nullptr) return NotWanted();  // The task came from an earlier server.
    if (name == "pull-object") return WithRequest(&FleetConnection::PullObject);
    if (name == "push-messages") return WithRequest(&FleetConnection::PushMessages);
    if (name == "push-object") return PushObject();
    if (name != "confirm-message-received") return Refusal(404, "there is no such call");
    call_.node->OnDownloaded();
    return {};
  }

  template <typename Request>
  HttpResponse WithRequest(HttpResponse (FleetConnection::*handle)(const Request&) const) const {
    Request request;
    if (request.ParseFromString(call_.body)) return (this->*handle)(request);
    return Refusal(kBadRequest, "the request is damaged");
  }

  // A node joins only at its first poll, because that is all that it does after a server's restart.
  HttpResponse Activate() const {
    service_.nodes.Remove(call_.caller->fingerprint, "the node has started again");
    fleet::NodeId answer;
    answer.set_node_id(NodeIdOf(call_.caller->fingerprint));
    return Ok(answer);
  }

  HttpResponse Deactivate() const {
    service_.nodes.Remove(call_.caller->fingerprint, "the node has shut down");
    return {};
  }

  HttpResponse PullMessages() const {
    const std::shared_ptr<Node> node = service_.nodes.FindOrJoin(*call_.caller, peer_);
    if (node == nullptr) return Refusal(kTryAgain, "the server is stopping");
    const fleet::PulledMessages pulled = node->Poll([this] {
      pollfd closed{socket_, POLLRDHUP};
      return poll(&closed, 1, 0) > 0;
    });
    const Node::State state = node->state();
    if (state == Node::State::kJoined || state == Node::State::kGone) return Ok(pulled);
    return Refusal(state == Node::State::kClosed ? kExit : kTryAgain, node->close_reason());
  }

  HttpResponse GetRun(const fleet::RunRequest& request) const {
    const std::optional<fleet::Run> run = FindRun(service_.context.app, request.run_id());
    if (!run) return NotWanted();
    fleet::RunResponse answer;
    *answer.mutable_run() = *run;
    return Ok(answer);
  }

  HttpResponse GetFab(const fleet::FabRequest& request) const {
    const FlowerApp& app = service_.context.app;
    for (const Fab* fab : {&app.fab, &app.agent_fab}) {
      if (fab->sha256 != request.sha256()) continue;
      fleet::Bundle bundle;
      bundle.set_sha256(fab->sha256);
      const std::string fields =
          bundle.SerializeAsString() +
          wire::FieldHeader(fleet::Bundle::kContentFieldNumber, fab->bytes.size());
      const size_t size = fields.size() + fab->bytes.size();
      return {.start = wire::FieldHeader(fleet::FabResponse::kFabFieldNumber, size) + fields,
              .rest = AsBytes(fab->bytes)};
    }
    return NotWanted();
  }

  HttpResponse PullObject(const fleet::ObjectRequest& request) const {
    const fleet::SharedObject object = call_.node->FindObject(request.object_id());
    if (object == nullptr) return NotWanted();
    fleet::ObjectResponse answer;
    answer.set_found(true);
    answer.set_available(true);
    const std::string header = wire::FieldHeader(fleet::ObjectResponse::kContentFieldNumber,
                                                 object->start.size() + object->rest.size());
    return {.start = answer.SerializeAsString() + header + object->start,
            .rest = object->rest,
            .owner = object};
  }

  HttpResponse PushMessages(const fleet::PushedMessages& request) const {
    const std::optional<fleet::WantedObjects> wanted = call_.node->OnReply(request);
    return wanted ? Ok(*wanted) : NotWanted();
  }

  HttpResponse PushObject() const {
    return call_.node->OnObject(ReadObject()) ? Succeeded() : NotWanted();
  }

  Result<fleet::ReceivedObject> ReadObject() const {
    const std::lock_guard lock(service_.scratch_mutex);
    auto object = FEDAGG_TRY(fleet::ParsePushedObject({call_.object, 0, call_.bytes}));
    if (may_damage_bytes_) FEDAGG_TRY(fleet::CheckId(object, service_.scratch));
    return object;
  }

  FleetService& service_;
  const int socket_;
  const std::string peer_;
  // Hashing the uploads takes a third of a round's CPU time. It is needed only on a network without
  // TLS, because TLS checks each byte itself.
  const bool may_damage_bytes_;
  NodeAuthentication authentication_;
  ConnectionAcceptor::AuthenticatedGuard guard_;
  Call call_;
};

}  // namespace

std::unique_ptr<HttpConnection> MakeFleetConnection(FleetService& service, int socket) {
  return std::make_unique<FleetConnection>(service, socket);
}

}  // namespace fedagg::supernode
