#pragma once

#include <optional>
#include <string>

#include <grpcpp/support/status.h>

#include "server/auth/authenticator.h"
#include "server/transport/tcp/connection_acceptor.h"

namespace grpc {
class CallbackServerContext;
}  // namespace grpc

namespace fedagg {

// The client of one gRPC call, and the TCP connection that carries the call. Thread-safe.
class GrpcPeer {
 public:
  GrpcPeer(ConnectionAcceptor& acceptor, const grpc::CallbackServerContext& call);

  const std::string& address() const { return address_; }

  // The client's certificate. There is no token here, since each protocol has its own place for it.
  const Credentials& credentials() const { return credentials_; }

  // Logs a failed authentication, and returns the status that the call must end with.
  grpc::Status Reject(const Error& error) const;

  // These call the ConnectionAcceptor for this connection.
  ConnectionAcceptor::AuthenticatedGuard MarkAuthenticated() const {
    return acceptor_.MarkAuthenticated(address_);
  }
  std::optional<Traffic> ReadTraffic() const { return acceptor_.TrafficOf(address_); }
  bool IsShared() const { return acceptor_.IsShared(address_); }
  void Disconnect() const { acceptor_.Disconnect(address_); }

 private:
  ConnectionAcceptor& acceptor_;
  std::string address_;  // In the form that the acceptor uses.
  Credentials credentials_;
};

}  // namespace fedagg
