#include "server/transport/tcp/connection_acceptor.h"

#include <linux/tcp.h>
#include <netinet/in.h>
#include <poll.h>
#include <sys/epoll.h>
#include <sys/eventfd.h>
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
// This is enough for a handshake across the world. After it, a newer stranger may evict this one.
constexpr Duration kStrangerGrace = std::chrono::seconds(3);
constexpr size_t kMaxRejectionLogsPerMinute = 20;
// The first byte that a TLS client sends.
constexpr char kTlsHandshake = 0x16;

bool HasWaitingConnection(const Descriptor& listening) {
  pollfd readable{listening.number(), POLLIN};
  return poll(&readable, 1, 0) > 0;
}

std::string_view HostOf(std::string_view peer) { return peer.substr(0, peer.rfind(':')); }

void UpdateEpoll(const Descriptor& epoll, int operation, const Descriptor& socket, uint32_t kinds) {
  epoll_event event{kinds, {.fd = socket.number()}};
  epoll_ctl(epoll.number(), operation, socket.number(), &event);
}

// Sends an empty HTTP/2 SETTINGS frame. It shows a TLS client that this server does not use TLS.
void AnswerWithoutTls(const Descriptor& socket) {
  std::array<char, 4096> hello;  // Closing the socket with unread bytes would reset the connection.
  recv(socket.number(), hello.data(), hello.size(), 0);
  constexpr std::array<char, 9> kSettings = {0, 0, 0, 4};
  send(socket.number(), kSettings.data(), kSettings.size(), MSG_NOSIGNAL);
}

}  // namespace

ConnectionAcceptor::ConnectionAcceptor(ListeningSockets listening, AcceptorLimits limits)
    : listening_(std::move(listening)),
      limits_(limits),
      epoll_(epoll_create1(EPOLL_CLOEXEC)),
      wakeup_(eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK)) {}

void ConnectionAcceptor::Start(HandOver hand_over) {
  hand_over_ = std::move(hand_over);
  for (const Descriptor& socket : listening_.sockets)
    UpdateEpoll(epoll_, EPOLL_CTL_ADD, socket, EPOLLIN | EPOLLET);
  UpdateEpoll(epoll_, EPOLL_CTL_ADD, wakeup_, EPOLLIN | EPOLLET);
  thread_ = std::jthread([this](const std::stop_token& stop) { Serve(stop); });
}

void ConnectionAcceptor::StopListening() {
  thread_ = {};
  // Closing would not free the port if a child of a fork has the descriptors too.
  for (const Descriptor& socket : listening_.sockets) shutdown(socket.number(), SHUT_RDWR);
  listening_.sockets.clear();
}

// An event on a listening socket only wakes the thread. Every iteration tries all listening
// sockets, because connections that had to wait may be within the limits by now.
void ConnectionAcceptor::Serve(const std::stop_token& stop) {
  const std::stop_callback on_stop(stop, [this] { eventfd_write(wakeup_.number(), 1); });
  std::array<epoll_event, 1024> ready;
  int timeout_ms = 0;
  while (!stop.stop_requested()) {
    const int count = epoll_wait(epoll_.number(), ready.data(), ready.size(), timeout_ms);
    const TimePoint start = Clock::now();
    std::unique_lock lock(mutex_);
    for (const epoll_event& event : std::span(ready.data(), std::max(count, 0))) {
      const auto entry = silent_.find(int{event.data.fd});
      if (entry != silent_.end()) CheckProtocolAndQueue(std::string(entry->second));
    }
    HandOverQueued(CheckStrangers());
    for (const Descriptor& socket : listening_.sockets) Accept(socket);
    timeout_ms = NeedsPolling() ? static_cast<int>(kCheckInterval.count()) : -1;
    lock.unlock();
    // Without this pause, a flood would keep this thread busy and other threads waiting for the
    // lock.
    std::this_thread::sleep_for(std::min<Duration>(3 * (Clock::now() - start), kCheckInterval));
  }
}

bool ConnectionAcceptor::NeedsPolling() const {
  return !strangers_.empty() || std::ranges::any_of(listening_.sockets, HasWaitingConnection);
}

void ConnectionAcceptor::Accept(const Descriptor& listening) {
  std::optional<std::vector<std::string>> candidates;
  while (HasWaitingConnection(listening)) {
    if (connections_.size() >= limits_.max_connections) {
      if (!candidates) {
        candidates = EvictionCandidates(Stage::kHandedOver);
        std::ranges::move(EvictionCandidates(Stage::kSilent), std::back_inserter(*candidates));
      }
      if (!EvictOne(*candidates)) return;
    }
    Descriptor socket(accept4(listening.number(), nullptr, nullptr, SOCK_CLOEXEC | SOCK_NONBLOCK));
    if (socket.number() < 0) {
      if (errno == EMFILE || errno == ENFILE) LogRejection("a client", ErrnoText());
      return;
    }
    const std::string peer = PeerOf(socket);
    if (peer.empty()) continue;
    const auto older = connections_.find(peer);
    const bool is_ambiguous = older != connections_.end() && older->second->socket.ReadTraffic();
    Untrack(peer);
    const int on = 1;
    setsockopt(socket.number(), IPPROTO_TCP, TCP_NODELAY, &on, sizeof on);
    UpdateEpoll(epoll_, EPOLL_CTL_ADD, socket, EPOLLIN | EPOLLRDHUP);
    silent_[socket.number()] = peer;
    const BorrowedSocket borrowed(socket.number());
    const auto& connection = connections_[peer] = std::make_shared<TrackedSocket>(
        TrackedSocket{std::move(socket), borrowed, listening.number()});
    connection->is_ambiguous = is_ambiguous;
    strangers_[peer] = {connection.get(), Clock::now()};
  }
}

void ConnectionAcceptor::CheckProtocolAndQueue(const std::string& peer) {
  TrackedSocket& connection = *connections_.at(peer);
  std::array<char, kProtocolGuessBytes> start;
  const ssize_t size = recv(connection.owned.number(), start.data(), start.size(), MSG_PEEK);
  if (size < 1) return Untrack(peer);
  const std::optional<Protocol> guess = GuessProtocol({start.data(), static_cast<size_t>(size)});
  if (guess && guess != limits_.protocol) return Evict(peer, AdviceForWrongPort(*guess));
  const char first = start[0];
  if (limits_.tls && first != kTlsHandshake)
    return Evict(peer, "it does not use TLS, but this server does");
  if (!limits_.tls && first == kTlsHandshake) {
    AnswerWithoutTls(connection.owned);
    return Evict(peer, "it uses TLS, but this server does not");
  }
  UpdateEpoll(epoll_, EPOLL_CTL_DEL, connection.owned, 0);
  silent_.erase(connection.owned.number());
  connection.stage = Stage::kQueued;
  queued_.push_back(peer);
}

void ConnectionAcceptor::HandOverQueued(size_t handshakes) {
  std::optional<std::vector<std::string>> candidates;
  for (; !queued_.empty(); queued_.pop_front()) {
    const auto entry = connections_.find(queued_.front());
    if (entry == connections_.end() || entry->second->stage != Stage::kQueued) continue;
    if (handshakes++ >= limits_.max_handshakes) {
      if (!candidates) candidates = EvictionCandidates(Stage::kHandedOver);
      if (!EvictOne(*candidates)) return;
    }
    TrackedSocket& connection = *entry->second;
    connection.stage = Stage::kHandedOver;
    // Time in the queue does not count against the client.
    strangers_.at(entry->first).since = Clock::now();
    hand_over_(connection.listening, connection.owned.Release());
  }
}

size_t ConnectionAcceptor::CheckStrangers() {
  const TimePoint now = Clock::now();
  size_t handshakes = 0;
  for (auto next = strangers_.begin(); next != strangers_.end();) {
    const auto& [peer, stranger] = *next++;
    const Stage stage = stranger.connection->stage;
    if (stage == Stage::kQueued) continue;
    const auto traffic =
        stage == Stage::kSilent ? Traffic() : stranger.connection->socket.ReadTraffic();
    if (!traffic) {
      Untrack(std::string(peer));
    } else if (now - stranger.since >= limits_.stranger_timeout) {
      Evict(std::string(peer),
            "it did not join within " + FormatDuration(limits_.stranger_timeout));
    } else if (traffic->received > stranger.bytes_before + kMaxStrangerBytes) {
      Evict(std::string(peer),
            fmt::format("it sent over {} without joining", FormatSize(kMaxStrangerBytes)));
    } else if (stage == Stage::kHandedOver) {
      ++handshakes;
    }
  }
  return handshakes;
}

// Nobody is evicted while clients are joining. The strangers are then probably real clients of a
// busy server, and would only have to start again. At other times, the oldest stranger of the host
// with the most strangers is evicted first.
std::vector<std::string> ConnectionAcceptor::EvictionCandidates(Stage stage) const {
  const TimePoint cutoff = Clock::now() - kStrangerGrace;
  if (last_joined_ > cutoff) return {};
  std::map<std::string_view, size_t> per_host;
  for (const auto& [peer, stranger] : strangers_) ++per_host[HostOf(peer)];
  std::vector<std::tuple<size_t, Duration, std::string_view>> ranked;
  for (const auto& [peer, stranger] : strangers_) {
    if (stranger.connection->stage != stage || stranger.since > cutoff) continue;
    ranked.emplace_back(per_host[HostOf(peer)], cutoff - stranger.since, peer);
  }
  std::ranges::sort(ranked);
  std::vector<std::string> peers;
  peers.reserve(ranked.size());
  for (const auto& [count, age, peer] : ranked) peers.emplace_back(peer);
  return peers;
}

bool ConnectionAcceptor::EvictOne(std::vector<std::string>& candidates) {
  while (!candidates.empty() && !strangers_.contains(candidates.back())) candidates.pop_back();
  if (candidates.empty()) return false;
  Evict(candidates.back(), "too many connections have not authenticated");
  candidates.pop_back();
  return true;
}

void ConnectionAcceptor::Evict(const std::string& peer, std::string_view reason) {
  if (strangers_.at(peer).bytes_before == 0) LogRejection(peer, reason);
  const TrackedSocket& connection = *connections_.at(peer);
  connection.socket.Shutdown(connection.stage == Stage::kHandedOver
                                 ? BorrowedSocket::Mode::kReset
                                 : BorrowedSocket::Mode::kGraceful);
  Untrack(peer);
}

void ConnectionAcceptor::Untrack(const std::string& peer) {
  const auto entry = connections_.find(peer);
  if (entry == connections_.end()) return;
  if (const TrackedSocket& connection = *entry->second; connection.stage == Stage::kSilent) {
    UpdateEpoll(epoll_, EPOLL_CTL_DEL, connection.owned, 0);
    silent_.erase(connection.owned.number());
  }
  strangers_.erase(peer);
  connections_.erase(entry);
}

ConnectionAcceptor::AuthenticatedGuard ConnectionAcceptor::MarkAuthenticated(
    const std::string& peer) {
  const std::lock_guard lock(mutex_);
  const auto entry = connections_.find(peer);
  // The stream's connection may have closed, and a newer connection may have taken its address.
  if (entry == connections_.end() || entry->second->stage != Stage::kHandedOver) return nullptr;
  if (++entry->second->guards > 1) entry->second->is_shared = true;
  if (strangers_.erase(peer) > 0) last_joined_ = Clock::now();
  return {this, [peer, weak = std::weak_ptr(entry->second)](ConnectionAcceptor* acceptor) {
            const std::lock_guard release_lock(acceptor->mutex_);
            const auto connection = weak.lock();
            if (connection == nullptr || --connection->guards > 0) return;
            const Traffic traffic = connection->socket.ReadTraffic().value_or(Traffic());
            acceptor->strangers_[peer] = {connection.get(), Clock::now(), traffic.received};
            eventfd_write(acceptor->wakeup_.number(), 1);
          }};
}

std::optional<Traffic> ConnectionAcceptor::TrafficOf(const std::string& peer) const {
  const std::lock_guard lock(mutex_);
  const auto entry = connections_.find(peer);
  if (entry == connections_.end() || entry->second->is_ambiguous) return std::nullopt;
  return entry->second->socket.ReadTraffic();
}

bool ConnectionAcceptor::IsShared(const std::string& peer) const {
  const std::lock_guard lock(mutex_);
  const auto entry = connections_.find(peer);
  return entry != connections_.end() && entry->second->is_shared;
}

void ConnectionAcceptor::Disconnect(const std::string& peer) const {
  const std::lock_guard lock(mutex_);
  if (const auto entry = connections_.find(peer); entry != connections_.end())
    entry->second->socket.Shutdown(BorrowedSocket::Mode::kReset);
}

void ConnectionAcceptor::DisconnectAll() const {
  const std::lock_guard lock(mutex_);
  for (const auto& [peer, connection] : connections_)
    connection->socket.Shutdown(BorrowedSocket::Mode::kReset);
}

void ConnectionAcceptor::LogRejection(std::string_view peer, std::string_view reason) {
  const std::lock_guard lock(log_mutex_);
  if (const TimePoint now = Clock::now(); now >= log_period_end_) {
    log_period_end_ = now + std::chrono::minutes(1);
    rejections_ = 0;
  }
  if (++rejections_ > kMaxRejectionLogsPerMinute) return;
  LogWarning(
      "turned away {}: {}{}", peer, reason,
      rejections_ == kMaxRejectionLogsPerMinute ? "; more in this minute are not logged" : "");
}

}  // namespace fedagg
