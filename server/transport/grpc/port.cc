#include "server/transport/grpc/port.h"

#include <netdb.h>
#include <netinet/in.h>
#include <sys/socket.h>

#include <cerrno>
#include <memory>
#include <optional>

#include "core/base/file.h"

namespace fedagg {
namespace {

bool IsLoopback(const addrinfo& entry) {
  if (entry.ai_family == AF_INET6) {
    return IN6_IS_ADDR_LOOPBACK(&reinterpret_cast<const sockaddr_in6*>(entry.ai_addr)->sin6_addr);
  }
  const in_addr ip = reinterpret_cast<const sockaddr_in*>(entry.ai_addr)->sin_addr;
  return ntohl(ip.s_addr) >> 24 == IN_LOOPBACKNET;
}

// Zero, or an errno.
int TryBind(const addrinfo& entry) {
  const Descriptor socket(::socket(entry.ai_family, SOCK_STREAM | SOCK_CLOEXEC, 0));
  const int on = 1;
  const bool bound = socket.number() >= 0 &&
                     setsockopt(socket.number(), SOL_SOCKET, SO_REUSEADDR, &on, sizeof on) == 0 &&
                     bind(socket.number(), entry.ai_addr, entry.ai_addrlen) == 0;
  return bound ? 0 : errno;
}

}  // namespace

Result<Reach> TryPort(const Address& address) {
  const addrinfo hints{.ai_flags = AI_NUMERICSERV, .ai_socktype = SOCK_STREAM};
  addrinfo* list = nullptr;
  const int code =
      getaddrinfo(address.host.c_str(), std::to_string(address.port).c_str(), &hints, &list);
  if (code != 0) return Error{gai_strerror(code)};
  const std::unique_ptr<addrinfo, void (*)(addrinfo*)> owner(list, freeaddrinfo);

  std::optional<Reach> reach;
  int error = 0;
  for (const addrinfo* entry = list; entry != nullptr; entry = entry->ai_next) {
    error = TryBind(*entry);
    if (error == EADDRINUSE) return Fail("the port is already in use");
    // Without IPv6, gRPC takes [::] to mean 0.0.0.0.
    if (error == EAFNOSUPPORT && address.host == "::") return Reach::kNetwork;
    if (error != 0 || reach == Reach::kNetwork) continue;
    reach = IsLoopback(*entry) ? Reach::kThisMachine : Reach::kNetwork;
  }
  if (reach) return *reach;
  return Error{std::generic_category().message(error)};
}

}  // namespace fedagg
