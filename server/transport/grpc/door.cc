#include "server/transport/grpc/door.h"

#include <fcntl.h>
#include <linux/tcp.h>
#include <netinet/in.h>
#include <sys/epoll.h>
#include <sys/resource.h>
#include <sys/socket.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <span>
#include <utility>

#include "core/base/log.h"
#include "core/base/units.h"

namespace fedagg {
namespace {

constexpr int kCheckMilliseconds = 20;
// Enough for a handshake across the world. After it, a stranger gives way to a newer one.
constexpr Duration kStrangerGrace = std::chrono::seconds(3);
constexpr size_t kComplaintsPerMinute = 20;
constexpr char kTlsHandshake = 0x16;

uint64_t BytesReceived(const Descriptor& socket) {
  tcp_info info{};
  socklen_t size = sizeof info;
  getsockopt(socket.number(), IPPROTO_TCP, TCP_INFO, &info, &size);
  return info.tcpi_bytes_received;
}

void Watch(const Descriptor& events, int operation, const Descriptor& socket, uint32_t kinds) {
  epoll_event event{kinds, {.fd = socket.number()}};
  epoll_ctl(events.number(), operation, socket.number(), &event);
}

// An empty SETTINGS frame of HTTP/2, by which a TLS client can tell that we do not speak TLS.
void AnswerPlainly(const Descriptor& socket) {
  std::array<char, 4096> hello;  // Closing with it unread would reset the connection.
  recv(socket.number(), hello.data(), hello.size(), 0);
  constexpr std::array<char, 9> kSettings = {0, 0, 0, 4};
  send(socket.number(), kSettings.data(), kSettings.size(), MSG_NOSIGNAL);
}

}  // namespace

Door::Door(Port port, DoorPolicy policy)
    : port_(std::move(port)), policy_(policy), events_(epoll_create1(EPOLL_CLOEXEC)) {
  // The usual soft limit would allow only 500 clients.
  if (rlimit files{}; getrlimit(RLIMIT_NOFILE, &files) == 0) {
    files.rlim_cur = files.rlim_max;
    setrlimit(RLIMIT_NOFILE, &files);
  }
}

void Door::Open(HandOver hand_over) {
  hand_over_ = std::move(hand_over);
  for (const Descriptor& socket : port_.sockets)
    Watch(events_, EPOLL_CTL_ADD, socket, EPOLLIN | EPOLLET);
  thread_ = std::jthread([this](const std::stop_token& stop) { Serve(stop); });
}

void Door::Shut() {
  thread_ = {};
  port_.sockets.clear();
}

// Listening sockets only wake us. Each turn tries them all, since there may be room by now for
// those who were left waiting.
void Door::Serve(const std::stop_token& stop) {
  std::array<epoll_event, 64> ready;
  while (!stop.stop_requested()) {
    const int count = epoll_wait(events_.number(), ready.data(), ready.size(), kCheckMilliseconds);
    const std::lock_guard lock(mutex_);
    for (const epoll_event& event : std::span(ready.data(), std::max(count, 0))) {
      const auto entry = peers_.find(int{event.data.fd});
      if (entry == peers_.end()) continue;
      const std::string peer = entry->second;
      visitors_.at(peer)->handed_over ? Forget(peer) : Greet(peer);
    }
    CheckStrangers(Clock::now());
    for (const Descriptor& socket : port_.sockets) Accept(socket);
  }
}

bool Door::MakeRoom(TimePoint now) {
  if (strangers_.size() < kMaxStrangers &&
      visitors_.size() < policy_.max_connections + kMaxStrangers) {
    return true;
  }
  const auto oldest = std::ranges::min_element(
      strangers_, {}, [](const auto& entry) { return entry.second.since; });
  if (oldest == strangers_.end() || now - oldest->second.since < kStrangerGrace) return false;
  Cut(std::string(oldest->first), "too many connections have not authenticated");
  return true;
}

void Door::Accept(const Descriptor& listening) {
  while (MakeRoom(Clock::now())) {
    Descriptor socket(accept4(listening.number(), nullptr, nullptr, SOCK_CLOEXEC | SOCK_NONBLOCK));
    if (socket.number() < 0) {
      if (errno == EMFILE || errno == ENFILE) Complain("a client", ErrnoText());
      return;
    }
    const std::string peer = PeerOf(socket);
    if (peer.empty()) continue;
    Forget(peer);
    const int on = 1;
    setsockopt(socket.number(), IPPROTO_TCP, TCP_NODELAY, &on, sizeof on);
    Watch(events_, EPOLL_CTL_ADD, socket, EPOLLIN | EPOLLRDHUP);
    peers_[socket.number()] = peer;
    visitors_[peer] = std::make_shared<Visitor>(Visitor{std::move(socket), listening.number()});
    strangers_[peer] = {Clock::now()};
  }
}

void Door::Greet(const std::string& peer) {
  Visitor& visitor = *visitors_.at(peer);
  char first = 0;
  if (recv(visitor.socket.number(), &first, 1, MSG_PEEK) != 1) return Forget(peer);
  if (policy_.tls && first != kTlsHandshake)
    return Cut(peer, "it does not use TLS, but this server does");
  if (!policy_.tls && first == kTlsHandshake) {
    AnswerPlainly(visitor.socket);
    return Cut(peer, "it uses TLS, but this server does not");
  }
  const int copy = fcntl(visitor.socket.number(), F_DUPFD_CLOEXEC, 0);
  if (copy < 0) return Cut(peer, ErrnoText());
  visitor.handed_over = true;
  Watch(events_, EPOLL_CTL_MOD, visitor.socket, EPOLLRDHUP);
  hand_over_(visitor.listening, copy);
}

void Door::CheckStrangers(TimePoint now) {
  for (auto next = strangers_.begin(); next != strangers_.end();) {
    const auto [peer, probation] = *next++;
    if (now - probation.since >= policy_.stranger_timeout) {
      Cut(peer, "it did not join within " + FormatDuration(policy_.stranger_timeout));
    } else if (BytesReceived(visitors_.at(peer)->socket) >
               probation.bytes_before + kMaxStrangerBytes) {
      Cut(peer, fmt::format("it sent over {} without joining", FormatSize(kMaxStrangerBytes)));
    }
  }
}

void Door::Cut(const std::string& peer, std::string_view reason) {
  if (strangers_.at(peer).bytes_before == 0) Complain(peer, reason);  // Else it has had its turn.
  const Descriptor& socket = visitors_.at(peer)->socket;
  shutdown(socket.number(), SHUT_RDWR);
  Forget(peer);
}

void Door::Forget(const std::string& peer) {
  const auto entry = visitors_.find(peer);
  if (entry == visitors_.end()) return;
  // Closing would not end the watch, as gRPC has the connection too.
  Watch(events_, EPOLL_CTL_DEL, entry->second->socket, 0);
  peers_.erase(entry->second->socket.number());
  strangers_.erase(peer);
  visitors_.erase(entry);
}

Door::Pass Door::Admit(const std::string& peer) {
  const std::lock_guard lock(mutex_);
  const auto entry = visitors_.find(peer);
  if (entry == visitors_.end()) return nullptr;
  ++entry->second->passes;
  strangers_.erase(peer);
  return {this, [peer, weak = std::weak_ptr(entry->second)](Door* door) {
            const std::lock_guard leaving(door->mutex_);
            const auto visitor = weak.lock();
            if (visitor == nullptr || --visitor->passes > 0) return;
            door->strangers_[peer] = {Clock::now(), BytesReceived(visitor->socket)};
          }};
}

uint64_t Door::BytesFrom(const std::string& peer) const {
  const std::lock_guard lock(mutex_);
  const auto entry = visitors_.find(peer);
  return entry == visitors_.end() ? 0 : BytesReceived(entry->second->socket);
}

void Door::Complain(std::string_view peer, std::string_view reason) {
  const std::lock_guard lock(log_mutex_);
  if (const TimePoint now = Clock::now(); now >= log_period_) {
    log_period_ = now + std::chrono::minutes(1);
    complaints_ = 0;
  }
  if (++complaints_ > kComplaintsPerMinute) return;
  LogWarning("turned away {}: {}{}", peer, reason,
             complaints_ == kComplaintsPerMinute ? "; more in this minute are not logged" : "");
}

}  // namespace fedagg
