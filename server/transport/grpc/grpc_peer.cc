#include "server/transport/grpc/grpc_peer.h"

#include <grpc/grpc_security_constants.h>
#include <grpcpp/security/auth_context.h>
#include <grpcpp/server_context.h>

namespace fedagg {
namespace {

// Turns "ipv6:%5B::1%5D:50123" into "[::1]:50123". An IPv4-mapped address becomes plain IPv4.
std::string PlainPeer(std::string_view peer) {
  peer.remove_prefix(peer.find(':') + 1);
  const size_t close = peer.find("%5D");
  if (!peer.starts_with("%5B") || close == std::string_view::npos) return std::string(peer);
  const std::string_view host = peer.substr(3, std::min(close, peer.find('%', 3)) - 3);
  return PeerName(host, peer.substr(close + 4));
}

std::string PropertyOf(const grpc::AuthContext& context, const char* name) {
  const auto values = context.FindPropertyValues(name);
  return values.empty() ? std::string() : std::string(values[0].data(), values[0].size());
}

}  // namespace

GrpcPeer::GrpcPeer(ConnectionAcceptor& acceptor, const grpc::CallbackServerContext& call)
    : acceptor_(acceptor), address_(PlainPeer(call.peer())) {
  if (const auto security = call.auth_context()) {
    credentials_.certificate = PropertyOf(*security, GRPC_X509_PEM_CERT_PROPERTY_NAME);
    credentials_.common_name = PropertyOf(*security, GRPC_X509_CN_PROPERTY_NAME);
  }
}

grpc::Status GrpcPeer::Reject(const Error& error) const {
  acceptor_.LogRejection(address_, error.message);
  return {grpc::UNAUTHENTICATED, error.message};
}

}  // namespace fedagg
