#include "core/net/listening_sockets.h"

#include <arpa/inet.h>
#include <netdb.h>
#include <netinet/in.h>
#include <sys/socket.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <cstring>
#include <memory>
#include <system_error>

#include "core/base/releaser.h"

namespace fedagg {
namespace {

// A socket address. IPv4 and IPv6 store the port at the same offset, so `v4.sin_port` serves for
// both.
union Endpoint {
  sockaddr any;
  sockaddr_in v4;
  sockaddr_in6 v6;
};

Result<std::vector<Endpoint>> Resolve(const std::string& host) {
  const addrinfo hints{.ai_socktype = SOCK_STREAM};
  addrinfo* list = nullptr;
  if (const int code = getaddrinfo(host.c_str(), nullptr, &hints, &list); code != 0) {
    return Error{gai_strerror(code)};
  }
  const std::unique_ptr<addrinfo, Releaser<freeaddrinfo>> owner(list);
  std::vector<Endpoint> endpoints;
  for (const addrinfo* entry = list; entry != nullptr; entry = entry->ai_next) {
    const auto is_duplicate = [&](const Endpoint& known) {
      return std::memcmp(&known.any, entry->ai_addr, entry->ai_addrlen) == 0;
    };
    if (std::ranges::any_of(endpoints, is_duplicate)) continue;
    std::memcpy(&endpoints.emplace_back(Endpoint{.v6 = {}}), entry->ai_addr, entry->ai_addrlen);
  }
  return endpoints;
}

bool IsLoopbackEndpoint(const Endpoint& endpoint) {
  const int family = endpoint.any.sa_family;
  const void* const ip =
      family == AF_INET6 ? static_cast<const void*>(&endpoint.v6.sin6_addr) : &endpoint.v4.sin_addr;
  std::array<char, INET6_ADDRSTRLEN> text{};
  inet_ntop(family, ip, text.data(), text.size());
  return Address{text.data()}.IsThisMachine();
}

// Adds a socket that listens on the endpoint. Returns zero, or an errno value.
int Listen(Endpoint endpoint, ListeningSockets& listener) {
  const int family = endpoint.any.sa_family;
  Descriptor socket(::socket(family, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0));
  if (socket.number() < 0) return errno;
  const int on = 1;
  const int off = 0;
  setsockopt(socket.number(), SOL_SOCKET, SO_REUSEADDR, &on, sizeof on);
  if (family == AF_INET6) setsockopt(socket.number(), IPPROTO_IPV6, IPV6_V6ONLY, &off, sizeof off);
  endpoint.v4.sin_port = htons(listener.port);
  socklen_t size = family == AF_INET6 ? sizeof endpoint.v6 : sizeof endpoint.v4;
  if (bind(socket.number(), &endpoint.any, size) != 0 || listen(socket.number(), SOMAXCONN) != 0 ||
      getsockname(socket.number(), &endpoint.any, &size) != 0) {
    return errno;
  }
  listener.port = ntohs(endpoint.v4.sin_port);
  listener.sockets.push_back(std::move(socket));
  return 0;
}

}  // namespace

Result<ListeningSockets> ListeningSockets::Bind(const Address& address) {
  ListeningSockets listener{.port = address.port};
  int error = 0;
  for (const Endpoint& endpoint : FEDAGG_TRY(Resolve(address.host))) {
    error = Listen(endpoint, listener);
    if (error == EAFNOSUPPORT && address.host == "::") {
      error = Listen({.v4 = {.sin_family = AF_INET}}, listener);
    }
    if (error == EADDRINUSE) return Fail("the port is already in use");
  }
  if (listener.sockets.empty()) return Error{std::generic_category().message(error)};
  return listener;
}

bool ReachesNetwork(const Address& address) {
  const auto endpoints = Resolve(address.host);
  return endpoints.ok() && !std::ranges::all_of(*endpoints, IsLoopbackEndpoint);
}

std::string PeerName(std::string_view host, std::string_view port) {
  constexpr std::string_view kMapped = "::ffff:";
  if (host.starts_with(kMapped) && host.find('.') != std::string_view::npos) {
    host.remove_prefix(kMapped.size());
  }
  host = host.substr(0, host.find('%'));
  if (host.find(':') == std::string_view::npos) return fmt::format("{}:{}", host, port);
  return fmt::format("[{}]:{}", host, port);
}

std::string PeerOf(const Descriptor& socket) {
  Endpoint peer{};
  socklen_t size = sizeof peer;
  std::array<char, NI_MAXHOST> host{};
  std::array<char, NI_MAXSERV> port{};
  const bool known = getpeername(socket.number(), &peer.any, &size) == 0 &&
                     getnameinfo(&peer.any, size, host.data(), host.size(), port.data(),
                                 port.size(), NI_NUMERICHOST | NI_NUMERICSERV) == 0;
  return known ? PeerName(host.data(), port.data()) : std::string();
}

}  // namespace fedagg
