#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "core/io/file.h"
#include "core/net/address.h"

namespace fedagg {

// Sockets that listen, without blocking, on each address of a host.
struct ListeningSockets {
  static Result<ListeningSockets> Take(const Address& address);

  std::vector<Descriptor> sockets;
  uint16_t number = 0;
};

// Whether another machine could connect there. False for a host that does not resolve.
bool ReachesNetwork(const Address& address);

// "192.0.2.1:50123" or "[2001:db8::1]:50123", however the system happens to spell them.
std::string PeerName(std::string_view host, std::string_view port);

// The same for a connected socket; empty if its peer has gone.
std::string PeerOf(const Descriptor& socket);

}  // namespace fedagg
