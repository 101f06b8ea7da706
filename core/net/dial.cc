#include "core/net/dial.h"

#include <netdb.h>
#include <sys/socket.h>

#include <cerrno>
#include <memory>

#include "core/base/releaser.h"

namespace fedagg {

Result<Descriptor> Dial(const Address& server) {
  const addrinfo hints{.ai_flags = AI_NUMERICSERV, .ai_socktype = SOCK_STREAM};
  addrinfo* list = nullptr;
  const int error =
      getaddrinfo(server.host.c_str(), std::to_string(server.port).c_str(), &hints, &list);
  if (error != 0) return Error{gai_strerror(error)};
  const std::unique_ptr<addrinfo, Releaser<freeaddrinfo>> owner(list);
  Error failure;
  for (const addrinfo* entry = list; entry != nullptr; entry = entry->ai_next) {
    Descriptor socket(::socket(entry->ai_family, SOCK_STREAM | SOCK_CLOEXEC, 0));
    const timeval limit{.tv_sec = 2};
    setsockopt(socket.number(), SOL_SOCKET, SO_SNDTIMEO, &limit, sizeof limit);
    setsockopt(socket.number(), SOL_SOCKET, SO_RCVTIMEO, &limit, sizeof limit);
    if (connect(socket.number(), entry->ai_addr, entry->ai_addrlen) == 0) return socket;
    failure = {errno == EINPROGRESS ? "it is silent" : ErrnoText()};
  }
  return failure;
}

}  // namespace fedagg
