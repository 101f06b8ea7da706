#include "server/transport/grpc/connection_acceptor.h"

#include <netinet/in.h>
#include <linux/tcp.h>
#include <poll.h>
#include <sys/epoll.h>
#include <sys/socket.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <span>
#include <tuple>
#include <utility>

#include "core/log/log.h"
#include "core/text/units.h"

namespace fedagg {
namespace {

constexpr auto kCheckInterval = std::chrono::milliseconds(20);
// Enough for a handshake across the world. After it, a stranger gives way to a newer one.
constexpr Duration kStrangerGrace = std::chrono::seconds(3);
constexpr size_t kComplaintsPerMinute = 20;
constexpr char kTlsHandshake = 0x16;

bool HasWaitingConnection(const Descriptor& listening) {
  pollfd readable{listening.number(), POLLIN};
  return poll(&readable, 1, 0) > 0;
}

std::string_view HostOf(std::string_view peer) { return peer.substr(0, peer.rfind(':')); }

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

ConnectionAcceptor::ConnectionAcceptor(ListeningSockets port, AcceptorLimits policy)
    : port_(std::move(port)), policy_(policy), events_(epoll_create1(EPOLL_CLOEXEC)) {}

void ConnectionAcceptor::Open(HandOver hand_over) {
  hand_over_ = std::move(hand_over);
  for (const Descriptor& socket : port_.sockets)
    Watch(events_, EPOLL_CTL_ADD, socket, EPOLLIN | EPOLLET);
  thread_ = std::jthread([this](const std::stop_token& stop) { Serve(stop); });
}

void ConnectionAcceptor::Shut() {
  thread_ = {};
  port_.sockets.clear();
}

// Listening sockets only wake us. Each turn tries them all, since there may be room by now for
// those who were left waiting.
void ConnectionAcceptor::Serve(const std::stop_token& stop) {
  std::array<epoll_event, 1024> ready;
  while (!stop.stop_requested()) {
    const int count =
        epoll_wait(events_.number(), ready.data(), ready.size(), kCheckInterval.count());
    const TimePoint start = Clock::now();
    std::unique_lock lock(mutex_);
    for (const epoll_event& event : std::span(ready.data(), std::max(count, 0))) {
      const auto entry = silent_.find(int{event.data.fd});
      if (entry != silent_.end()) Greet(std::string(entry->second));
    }
    HandOverQueued(CheckStrangers());
    for (const Descriptor& socket : port_.sockets) Accept(socket);
    lock.unlock();
    // A flood would otherwise keep this thread busy, and the lock from everyone else.
    std::this_thread::sleep_for(std::min<Duration>(3 * (Clock::now() - start), kCheckInterval));
  }
}

void ConnectionAcceptor::Accept(const Descriptor& listening) {
  std::optional<std::vector<std::string>> evictable;
  while (HasWaitingConnection(listening)) {
    if (visitors_.size() >= policy_.max_connections) {
      if (!evictable) {
        evictable = Evictable(Stage::kHandedOver);
        std::ranges::move(Evictable(Stage::kSilent), std::back_inserter(*evictable));
      }
      if (!EvictOne(*evictable)) return;
    }
    Descriptor socket(accept4(listening.number(), nullptr, nullptr, SOCK_CLOEXEC | SOCK_NONBLOCK));
    if (socket.number() < 0) {
      if (errno == EMFILE || errno == ENFILE) Complain("a client", ErrnoText());
      return;
    }
    const std::string peer = PeerOf(socket);
    if (peer.empty()) continue;
    const auto older = visitors_.find(peer);
    const bool is_ambiguous = older != visitors_.end() && older->second->socket.ReadTraffic();
    Forget(peer);
    const int on = 1;
    setsockopt(socket.number(), IPPROTO_TCP, TCP_NODELAY, &on, sizeof on);
    Watch(events_, EPOLL_CTL_ADD, socket, EPOLLIN | EPOLLRDHUP);
    silent_[socket.number()] = peer;
    const BorrowedSocket borrowed(socket.number());
    const auto& visitor = visitors_[peer] = std::make_shared<TrackedSocket>(
        TrackedSocket{std::move(socket), borrowed, listening.number()});
    visitor->is_ambiguous = is_ambiguous;
    strangers_[peer] = {visitor.get(), Clock::now()};
  }
}

void ConnectionAcceptor::Greet(const std::string& peer) {
  TrackedSocket& visitor = *visitors_.at(peer);
  char first = 0;
  if (recv(visitor.own.number(), &first, 1, MSG_PEEK) != 1) return Forget(peer);
  if (policy_.tls && first != kTlsHandshake)
    return Cut(peer, "it does not use TLS, but this server does");
  if (!policy_.tls && first == kTlsHandshake) {
    AnswerPlainly(visitor.own);
    return Cut(peer, "it uses TLS, but this server does not");
  }
  Watch(events_, EPOLL_CTL_DEL, visitor.own, 0);
  silent_.erase(visitor.own.number());
  visitor.stage = Stage::kQueued;
  queued_.push_back(peer);
}

void ConnectionAcceptor::HandOverQueued(size_t handshakes) {
  std::optional<std::vector<std::string>> evictable;
  for (; !queued_.empty(); queued_.pop_front()) {
    const auto entry = visitors_.find(queued_.front());
    if (entry == visitors_.end() || entry->second->stage != Stage::kQueued) continue;
    if (handshakes++ >= policy_.max_handshakes) {
      if (!evictable) evictable = Evictable(Stage::kHandedOver);
      if (!EvictOne(*evictable)) return;
    }
    TrackedSocket& visitor = *entry->second;
    visitor.stage = Stage::kHandedOver;
    strangers_.at(entry->first).since = Clock::now();  // The queue was no fault of the client's.
    hand_over_(visitor.listening, visitor.own.Release());
  }
}

size_t ConnectionAcceptor::CheckStrangers() {
  const TimePoint now = Clock::now();
  size_t handshakes = 0;
  for (auto next = strangers_.begin(); next != strangers_.end();) {
    const auto& [peer, stranger] = *next++;
    const Stage stage = stranger.visitor->stage;
    if (stage == Stage::kQueued) continue;
    const auto traffic =
        stage == Stage::kSilent ? Traffic() : stranger.visitor->socket.ReadTraffic();
    if (!traffic) {
      Forget(std::string(peer));
    } else if (now - stranger.since >= policy_.stranger_timeout) {
      Cut(std::string(peer), "it did not join within " + FormatDuration(policy_.stranger_timeout));
    } else if (traffic->received > stranger.bytes_before + kMaxStrangerBytes) {
      Cut(std::string(peer),
          fmt::format("it sent over {} without joining", FormatSize(kMaxStrangerBytes)));
    } else if (stage == Stage::kHandedOver) {
      ++handshakes;
    }
  }
  return handshakes;
}

// While clients are joining, the strangers are a crowd on a busy machine, and cutting them would
// only make them start again. Otherwise the host with the most strangers loses its oldest first.
std::vector<std::string> ConnectionAcceptor::Evictable(Stage stage) const {
  const TimePoint cutoff = Clock::now() - kStrangerGrace;
  if (last_joined_ > cutoff) return {};
  std::map<std::string_view, size_t> per_host;
  for (const auto& [peer, stranger] : strangers_) ++per_host[HostOf(peer)];
  std::vector<std::tuple<size_t, Duration, std::string_view>> ranked;
  for (const auto& [peer, stranger] : strangers_) {
    if (stranger.visitor->stage != stage || stranger.since > cutoff) continue;
    ranked.emplace_back(per_host[HostOf(peer)], cutoff - stranger.since, peer);
  }
  std::ranges::sort(ranked);
  std::vector<std::string> peers;
  peers.reserve(ranked.size());
  for (const auto& [count, age, peer] : ranked) peers.emplace_back(peer);
  return peers;
}

bool ConnectionAcceptor::EvictOne(std::vector<std::string>& evictable) {
  while (!evictable.empty() && !strangers_.contains(evictable.back())) evictable.pop_back();
  if (evictable.empty()) return false;
  Cut(evictable.back(), "too many connections have not authenticated");
  evictable.pop_back();
  return true;
}

void ConnectionAcceptor::Cut(const std::string& peer, std::string_view reason) {
  if (strangers_.at(peer).bytes_before == 0) Complain(peer, reason);
  const TrackedSocket& visitor = *visitors_.at(peer);
  visitor.stage == Stage::kHandedOver ? visitor.socket.Reset() : visitor.socket.Shutdown();
  Forget(peer);
}

void ConnectionAcceptor::Forget(const std::string& peer) {
  const auto entry = visitors_.find(peer);
  if (entry == visitors_.end()) return;
  if (const TrackedSocket& visitor = *entry->second; visitor.stage == Stage::kSilent) {
    Watch(events_, EPOLL_CTL_DEL, visitor.own, 0);
    silent_.erase(visitor.own.number());
  }
  strangers_.erase(peer);
  visitors_.erase(entry);
}

ConnectionAcceptor::Pass ConnectionAcceptor::Admit(const std::string& peer) {
  const std::lock_guard lock(mutex_);
  const auto entry = visitors_.find(peer);
  // A newer connection may have taken the address of the one that this stream came by.
  if (entry == visitors_.end() || entry->second->stage != Stage::kHandedOver) return nullptr;
  if (++entry->second->passes > 1) entry->second->is_shared = true;
  if (strangers_.erase(peer) > 0) last_joined_ = Clock::now();
  return {this, [peer, weak = std::weak_ptr(entry->second)](ConnectionAcceptor* door) {
            const std::lock_guard leaving(door->mutex_);
            const auto visitor = weak.lock();
            if (visitor == nullptr || --visitor->passes > 0) return;
            const Traffic traffic = visitor->socket.ReadTraffic().value_or(Traffic());
            door->strangers_[peer] = {visitor.get(), Clock::now(), traffic.received};
          }};
}

std::optional<Traffic> ConnectionAcceptor::TrafficOf(const std::string& peer) const {
  const std::lock_guard lock(mutex_);
  const auto entry = visitors_.find(peer);
  if (entry == visitors_.end() || entry->second->is_ambiguous) return std::nullopt;
  return entry->second->socket.ReadTraffic();
}

bool ConnectionAcceptor::IsShared(const std::string& peer) const {
  const std::lock_guard lock(mutex_);
  const auto entry = visitors_.find(peer);
  return entry != visitors_.end() && entry->second->is_shared;
}

void ConnectionAcceptor::Disconnect(const std::string& peer) const {
  const std::lock_guard lock(mutex_);
  if (const auto entry = visitors_.find(peer); entry != visitors_.end())
    entry->second->socket.Reset();
}

void ConnectionAcceptor::Complain(std::string_view peer, std::string_view reason) {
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
