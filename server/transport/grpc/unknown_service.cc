#include "server/transport/grpc/unknown_service.h"

#include "server/transport/grpc/grpc_peer.h"

namespace fedagg {
namespace {

// It deletes itself when gRPC is done with it.
class Refusal final : public grpc::ServerGenericBidiReactor {
 public:
  explicit Refusal(const std::string& reason) { Finish({grpc::UNIMPLEMENTED, reason}); }
  void OnDone() override { delete this; }
};

}  // namespace

grpc::ServerGenericBidiReactor* UnknownService::CreateReactor(
    grpc::GenericCallbackServerContext* call) {
  if (!call->method().starts_with("/flwr.proto.Fleet/")) return new Refusal("");
  const std::string advice =
      "it is a SuperNode from before flwr 1.40: upgrade it and give it the server's --supernodes "
      "address, or run its app with 'python -m fedagg.flower'";
  acceptor_.LogRejection(GrpcPeer(acceptor_, *call).address(), advice);
  return new Refusal(advice);
}

}  // namespace fedagg
