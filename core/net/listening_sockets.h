#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "core/io/file.h"
#include "core/net/address.h"

namespace fedagg {

// One non-blocking, listening socket for each IP address of a host. All of the sockets have the
// same port.
struct ListeningSockets {
  // If the address's port is 0, the system chooses a free port.
  static Result<ListeningSockets> Bind(const Address& address);

  std::vector<Descriptor> sockets;
  uint16_t port = 0;
};

// Whether another machine could connect to a server that listens on this address. It resolves the
// host as ListeningSockets does, and tests each result with Address::IsThisMachine. Returns false
// for a host that does not resolve, because nothing can listen there. Do not use it to decide where
// a secret may be sent.
bool ReachesNetwork(const Address& address);

// Formats a peer as "192.0.2.1:50123" or "[2001:db8::1]:50123". An IPv4 address that is mapped into
// IPv6 is shown as IPv4, and an IPv6 zone is left out.
std::string PeerName(std::string_view host, std::string_view port);

// Returns the PeerName of a connected socket's peer, or an empty string if the peer has gone.
std::string PeerOf(const Descriptor& socket);

}  // namespace fedagg
