#pragma once

#include <grpcpp/generic/async_generic_service.h>

#include "server/transport/tcp/connection_acceptor.h"

namespace fedagg {

// Refuses each call to a method that the server does not have. If the caller is a SuperNode that
// still speaks gRPC, the answer and the log say what to do.
class UnknownService final : public grpc::CallbackGenericService {
 public:
  explicit UnknownService(ConnectionAcceptor& acceptor) : acceptor_(acceptor) {}

  grpc::ServerGenericBidiReactor* CreateReactor(grpc::GenericCallbackServerContext* call) override;

 private:
  ConnectionAcceptor& acceptor_;
};

}  // namespace fedagg
