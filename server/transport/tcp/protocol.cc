#include "server/transport/tcp/protocol.h"

namespace fedagg {

std::optional<Protocol> GuessProtocol(std::string_view start) {
  using std::string_view_literals::operator""sv;
  if (start.starts_with("PRI * HTTP/2")) return Protocol::kGrpc;
  if (start.starts_with("POST /v1/fleet/")) return Protocol::kFleetApi;
  if (!start.starts_with('\x16')) return std::nullopt;

  // Each of these is a whole ALPN extension, in which a TLS client lists its protocols.
  const auto has = [&](std::string_view extension) { return start.find(extension) != start.npos; };
  if (has("\0\20\0\13\0\11\10http/1.1"sv)) return Protocol::kFleetApi;
  if (has("\0\20\0\5\0\3\2h2"sv) || has("\0\20\0\16\0\14\10grpc-exp\2h2"sv)) return Protocol::kGrpc;
  return std::nullopt;
}

std::string_view AdviceForWrongPort(Protocol spoken) {
  if (spoken == Protocol::kFleetApi) {
    return "it speaks HTTP/1.1, as a SuperNode does, but this is the --listen port: start the "
           "server with --flower-app and --supernodes, and give the node that address";
  }
  return "it speaks gRPC, but this is the --supernodes port: upgrade a SuperNode to flwr 1.40 or "
         "later, and give any other client the --listen address";
}

}  // namespace fedagg
