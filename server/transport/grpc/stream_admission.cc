#include "server/transport/grpc/stream_admission.h"

#include <grpc/grpc_security_constants.h>
#include <grpcpp/security/auth_context.h>
#include <grpcpp/server_context.h>

namespace fedagg {
namespace {

// "ipv6:%5B::1%5D:50123" becomes "[::1]:50123", and an IPv4 address that was mapped is itself.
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

CallInfo CallerOf(const grpc::CallbackServerContext& context) {
  CallInfo caller{PlainPeer(context.peer())};
  if (const auto security = context.auth_context()) {
    caller.credentials.certificate = PropertyOf(*security, GRPC_X509_PEM_CERT_PROPERTY_NAME);
    caller.credentials.common_name = PropertyOf(*security, GRPC_X509_CN_PROPERTY_NAME);
  }
  return caller;
}

}  // namespace fedagg
