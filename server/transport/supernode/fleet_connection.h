#pragma once

#include <memory>
#include <mutex>

#include "server/transport/supernode/http_listener.h"
#include "server/transport/supernode/node_table.h"
#include "server/transport/tcp/connection_acceptor.h"

namespace fedagg::supernode {

// What all connections share. It must outlive them.
struct FleetService {
  NodeContext& context;
  NodeTable& nodes;
  Authenticator& authenticator;
  ConnectionAcceptor& acceptor;
  bool has_tls;

  // An object that went to a file is checked in this memory, so only one is checked at a time.
  std::mutex scratch_mutex;
  std::vector<std::byte> scratch;
};

// Flower cuts arrays into chunks of 5 MiB, and the tree of the largest model takes about 10 MiB.
inline constexpr size_t kMaxRequestBytes = size_t{32} << 20;

// Answers the calls of the Fleet API on one connection.
std::unique_ptr<HttpConnection> MakeFleetConnection(FleetService& service, int socket);

}  // namespace fedagg::supernode
